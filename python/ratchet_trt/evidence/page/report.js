"use strict";

// The report, each sentence and each word carry their evidence in data attributes.
const report = document.querySelector("article");
const passageAt = (element) => element?.closest(".word, .sentence");
let shown = report;

function show(passage) {
  shown.classList.remove("lit");
  shown = passage ?? passageAt(document.activeElement) ?? report;
  shown.classList.add("lit");

  const { image, heat, box, confidence } = shown.dataset;
  const [left, top, right, bottom] = box.split(" ");
  const corners = box && [left, top, right, top, right, bottom, left, bottom].join(" ");
  document.querySelectorAll(".attention").forEach((layer, index) => {
    layer.classList.toggle("lit", index === Number(image));
    layer.querySelector("image").setAttribute("href", heat);
    layer.querySelector("polygon").setAttribute("points", corners);
  });
  document.querySelector("output").textContent =
    shown === report ? "Whole report" : (shown.querySelector("p") ?? shown).textContent;
  document.querySelector("#confidence").textContent = confidence ? `${confidence} confidence` : "";
}

// A click or a tap focuses a passage, which then stays lit when the pointer leaves.
report.addEventListener("pointerover", (event) => show(passageAt(event.target)));
report.addEventListener("pointerleave", () => show());
report.addEventListener("focusin", () => show());
report.addEventListener("focusout", () => show());

report.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (!passageAt(target) || event.altKey || event.ctrlKey || event.metaKey) return;
  if (key === "Escape") target.blur();
  const step = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[key];
  if (!step) return;
  const stops = key === "ArrowUp" || key === "ArrowDown" ? ".sentence" : ".sentence, .word";
  const passages = [...report.querySelectorAll(stops)];
  passages[passages.indexOf(target.closest(stops)) + step]?.focus();
  event.preventDefault();
});

show();
