"use strict";

// The report and each observation, sentence and word carry their evidence in data attributes.
const report = document.querySelector("article");
const passageAt = (element) => element?.closest(".word, .sentence, .observation");
let shown = report;

function show(passage) {
  shown.classList.remove("lit");
  shown = passage ?? passageAt(document.activeElement) ?? report;
  shown.classList.add("lit");

  const { image, heat, box, seen } = shown.dataset;
  const [left, top, right, bottom] = box.split(" ");
  const corners = box && [left, top, right, top, right, bottom, left, bottom].join(" ");
  const [x, y, xEnd, yEnd] = seen.split(" ");
  const picture = { href: heat, x, y, width: xEnd - x, height: yEnd - y };
  document.querySelectorAll(".attention").forEach((layer, index) => {
    layer.classList.toggle("lit", index === Number(image));
    for (const pair of Object.entries(picture)) layer.querySelector("image").setAttribute(...pair);
    layer.querySelector("polygon").setAttribute("points", corners);
  });
  document.querySelector("output").textContent =
    shown === report ? "Whole report" : (shown.querySelector("p") ?? shown).textContent;
  document.querySelector(".viewer").classList.toggle("whole", shown === report);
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
  const rows = ".observation, .sentence";
  const stops = key === "ArrowUp" || key === "ArrowDown" ? rows : `${rows}, .word`;
  const passages = [...report.querySelectorAll(stops)];
  passages[passages.indexOf(target.closest(stops)) + step]?.focus();
  event.preventDefault();
});

show();
