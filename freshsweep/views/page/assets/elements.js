// What the other scripts share. Users' text enters the page only as text nodes.
"use strict";

const element = (id) => document.getElementById(id);
const { charts, table } = JSON.parse(element("data").textContent);

function make(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

const trialLink = (number, text = number) => make("a", { href: `#trial-${number}` }, text);

// From here on a cell is [text, key]: the key is a number, a string, or null without a value.
for (const row of table.rows) {
  row.forEach((cell, column) => {
    if (cell === null) row[column] = ["", null];
    else if (!Array.isArray(cell)) row[column] = [String(cell), cell];
  });
}
const numberOf = (row) => row[0][1];
const rowsByNumber = new Map(table.rows.map((row) => [numberOf(row), row]));
const best = new Set(table.best);
