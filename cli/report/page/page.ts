import "./timeline";
import "./page.css";

import {drawChanges} from "./changes";
import {data, startOf, usedSpaces, type Space} from "./data";
import {byId, keepingFocus} from "./dom";
import {findings} from "./findings";
import {drawFlame} from "./flame";
import {time} from "./format";
import {formats, labelOf, measure, type Measured} from "./measure";
import {drawProcesses} from "./processes";
import {drawSites} from "./sites";
import {drawSummary} from "./summary";
import {drawTimeline} from "./timeline";
import {change, drawEachView, figures, view, type Figure} from "./view";

const space = byId<HTMLSelectElement>("space"), figure = byId<HTMLSelectElement>("figure");

function drawControls({total, peakStep}: Measured): void {
  space.value = view.space;
  figures.forEach((name, index) => (figure.options[index].text = labelOf(name, view)));
  figure.value = view.figure;
  byId<HTMLInputElement>("search").value = view.search;
  const when = view.at && view.figure === "peak" ? `At ${time(startOf(view.at))}` :
    `From ${time(startOf(view.from))} to ${time(startOf((view.at || view.to) + 1))}`;
  byId("scope").textContent = `${when}${view.process < 0 && data.processes.length > 1 ? ", all processes" : ""}: ` +
    `${formats[view.figure](total[view.figure])} ${labelOf(view.figure, view)}` +
    (view.figure === "peak" && !view.at ? `, which was at ${time(startOf(peakStep))}.` : ".");
}

let findingsOf: number | undefined;

/** Only for another process, so that what the reader has unfolded stays so. */
function drawFindings(): void {
  const process = data.processes.length === 1 ? -1 : view.process;
  if (findingsOf !== process) byId("findings").replaceChildren(...findings(process));
  findingsOf = process;
}

function draw(): void {
  keepingFocus(() => {
    const measured = measure(view);
    drawSummary();
    drawChanges();
    drawProcesses();
    drawFindings();
    drawTimeline();
    drawControls(measured);
    drawFlame(measured);
    drawSites(measured);
  });
}

space.append(...[...new Set([...usedSpaces, view.space])].map((name) => new Option(name)));
figure.append(...figures.map((name) => new Option(name, name)));
space.addEventListener("change", () => change({space: space.value as Space}));
figure.addEventListener("change", () => change({figure: figure.value as Figure, rising: 0}));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
drawEachView(draw);
