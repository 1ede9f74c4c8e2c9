// Reads the filter's text. A term is a comparison, a trial's number, or a word to look for.

const OPERATOR = /^\s*(<=|>=|!=|==|[<>=:≤≥≠]|(?<=\s)(?:under|below|over|above)(?=\s|$))\s*/i;
const SYNONYMS = {
  "==": "=", "≤": "<=", "≥": ">=", "≠": "!=", under: "<", below: "<", over: ">", above: ">",
};
const NUMBER = "[+-]?(?:\\d[\\d_]*\\.?\\d*|\\.\\d+)(?:e[+-]?\\d+)?";
const SIZE = new RegExp(`^(${NUMBER}) ?(?:([kmgt])(i?b?)|b|bytes)$`);
const TIME_PART = new RegExp(`(${NUMBER}) ?(ms|s|sec|min|m|h|d)(?![a-z])`, "g");
const SECONDS = { ms: 0.001, s: 1, sec: 1, m: 60, min: 60, h: 3600, d: 86400 };
const WORD = /^(?:"([^"]*)"?|'([^']*)'?|([^\s,]+))/;
const UNIT_APART = /^ (?:[kmgt]i?b?|b|bytes|ms|s|sec|min|h|d)(?=$|[\s,])/i;
const CONSTANTS = { null: "none" };

class FilterMistake extends Error {}

const simplified = (name) => name.toLowerCase().replace(/[ -]/g, "_");
const causeOf = new Map(table.causes.flatMap((trials, index) => trials.map((n) => [n, index + 1])));

// A parameter's name hides a column of the page's own, which keeps its other name.
const fields = table.columns
  .map((column, index) => ({ ...column, read: (row) => row[index] }))
  .sort((a, b) => (b.kind === "param") - (a.kind === "param"))
  .concat({ name: "cause", aliases: [], read: (row) => ["", causeOf.get(numberOf(row)) ?? null] });

// The longest name that an operator follows; among equals, the one that is spelled exactly.
function fieldAt(text) {
  let found = null;
  for (const field of fields) {
    for (const name of [field.name, ...field.aliases]) {
      const typed = text.slice(0, name.length);
      const operator = OPERATOR.exec(text.slice(name.length));
      if (!name || !operator || simplified(typed) !== simplified(name)) continue;
      const rank = 2 * name.length + (typed === name);
      if (rank > (found?.rank ?? 0)) {
        const sign = operator[1].toLowerCase();
        const rest = text.slice(name.length + operator[0].length);
        found = { field, rank, operator: SYNONYMS[sign] ?? sign, rest };
      }
    }
  }
  return found;
}

function plainNumber(text) {
  if (/^[+-]?inf(inity)?$/.test(text)) return (text[0] === "-" ? -1 : 1) * Number.MAX_VALUE;
  return new RegExp(`^${NUMBER}$`).test(text) ? Number(text.replaceAll("_", "")) : NaN;
}

// Sizes and times are read as in a config: GB counts in thousands, GiB and G in 1024s.
function amount(text, unit) {
  if (unit === "bytes") {
    const [, number, prefix, suffix] = SIZE.exec(text) ?? [];
    if (number === undefined) return plainNumber(text) === 0 ? 0 : NaN;
    const power = prefix ? "kmgt".indexOf(prefix) + 1 : 0;
    return plainNumber(number) * (suffix === "b" ? 1000 : 1024) ** power;
  }
  if (unit === "seconds" && text && !text.replace(TIME_PART, "")) {
    const parts = [...text.matchAll(TIME_PART)];
    return parts.reduce((sum, [, number, word]) => sum + plainNumber(number) * SECONDS[word], 0);
  }
  return plainNumber(text);
}

// One value, or several with commas between them.
function valuesAt(text, unit) {
  const values = [];
  for (let word; (word = WORD.exec(text)); text = text.slice(1)) {
    text = text.slice(word[0].length);
    const apart = (unit && UNIT_APART.exec(text)?.[0]) || "";
    values.push(((word[1] ?? word[2] ?? word[3]) + apart).toLowerCase());
    text = text.slice(apart.length);
    if (text[0] !== ",") break;
  }
  return [values, text];
}

function comparison(field, operator, values) {
  const amounts = values.map((value) => amount(value, field.unit));
  const isOrder = /[<>]/.test(operator);
  if ((isOrder || (field.unit && values[0] !== "unknown")) && amounts.some(Number.isNaN)) {
    const wanted = { bytes: "a size such as 8GiB", seconds: "a time such as 90s or 1h30m" };
    throw new FilterMistake(`Compare ${field.name} with ${wanted[field.unit] ?? "a number"}.`);
  }
  if (isOrder) {
    if (values.length > 1) throw new FilterMistake(`Give ${field.name}${operator} one number.`);
    const holds = { "<": [-1], "<=": [-1, 0], ">": [1], ">=": [0, 1] }[operator];
    return (row) => {
      const key = field.read(row)[1];
      return typeof key === "number" && holds.includes((key > amounts[0]) - (key < amounts[0]));
    };
  }
  // A number is also equal to what the table shows of it.
  const equals = ([text, key], value, index) => {
    if (typeof key === "number") {
      return [key, amount(text.toLowerCase(), field.unit)].some((one) => one === amounts[index]);
    }
    const whole = (key ?? text).toLowerCase();
    return operator === ":" ? whole.includes(value) : [value, CONSTANTS[value]].includes(whole);
  };
  return (row) =>
    values.some((value, index) => equals(field.read(row), value, index)) !== (operator === "!=");
}

// A word is looked for in texts. It matches a number only as a whole.
const mentions = (row, word) =>
  row.some(([text, key]) =>
    typeof key === "string"
      ? key.toLowerCase().includes(word)
      : text.toLowerCase() === word || key === plainNumber(word),
  );

function parseFilter(text) {
  const tests = [];
  const numbers = new Set();
  const skipped = /^(?:[\s,]+|(?:and|&&?)\s|(?:trial|number)\s+(?=\d))*/i;
  while ((text = text.replace(skipped, ""))) {
    const found = fieldAt(text);
    if (found) {
      const [values, rest] = valuesAt(found.rest, found.field.unit);
      if (values.length) tests.push(comparison(found.field, found.operator, values));
      text = rest;
      continue;
    }
    const unknown = /^([^\s"'<>=!]*)\s*(?:[<>=]|!=)/.exec(text);
    if (unknown) {
      const names = table.columns.map((column) => column.name).join(", ");
      throw new FilterMistake(`There is no column "${unknown[1]}". There are: ${names}.`);
    }
    const negated = /^[-!][^\s\d.,]/.test(text);
    const word = WORD.exec(text.slice(Number(negated)));
    const wanted = (word[1] ?? word[2] ?? word[3]).toLowerCase();
    if (!negated && /^#?\d+$/.test(word[0])) numbers.add(Number(wanted.replace("#", "")));
    else tests.push((row) => mentions(row, wanted) !== negated);
    text = text.slice(Number(negated) + word[0].length);
  }
  if (numbers.size) tests.push((row) => numbers.has(numberOf(row)));
  return (row) => tests.every((test) => test(row));
}
