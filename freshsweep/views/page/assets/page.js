// Copying, the theme, and the start.

async function copy(button) {
  const code = button.previousElementSibling;
  getSelection().selectAllChildren(code);
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    // A page that is served over plain HTTP has no `navigator.clipboard`.
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

function setUpTheme() {
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const { style } = document.documentElement;
  prefersDark.addEventListener("change", redrawCharts);
  element("theme").addEventListener("click", () => {
    const isDark = style.colorScheme ? style.colorScheme === "dark" : prefersDark.matches;
    style.colorScheme = isDark ? "light" : "dark";
    redrawCharts();
  });
}

document.addEventListener("click", ({ target }) => {
  if (target.matches(".to-copy button")) copy(target);
});
setUpTheme();
setUpTable();
setUpCharts();
setUpTrial();
