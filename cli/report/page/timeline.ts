// Memory over time. It chooses the range or the moment that the rest of the page shows.
import uPlot from "uplot";
import "uplot/dist/uPlot.min.css";

import {data, series, spaces, startOf, stepAt, stepSeconds} from "./data";
import {byId, themeColour} from "./dom";
import {bytes, plainSeconds, time, usesClock} from "./format";
import {levels, peakStep, processesOf} from "./measure";
import {change, view, wholeTime} from "./view";

const box = byId("timeline"), height = 240;
const origin = usesClock ? data.start_unix_seconds : 0;
let plot: uPlot | undefined, plotted = "";

const peakInView = (): number => peakStep(levels(view, spaces.indexOf(view.space)), view.from, view.to);

/** For the whole job, this takes the place of the processes' resident memory, whose sum counts shared pages in each. */
const jobSteps = (): number[] | undefined => (view.process < 0 ? data.job_steps : undefined);

/** Each is a bar along the bottom, above those that it lies in. */
function drawRegions({ctx, bbox}: uPlot, xOf: (seconds: number) => number): void {
  const scale = devicePixelRatio, rowHeight = 16 * scale, ends: number[] = [];
  const bars = data.regions.flatMap(({name, spans}) => spans.filter(([process]) => view.process < 0 || process === view.process)
    .map(([, from, to]) => ({name, left: Math.max(xOf(from), bbox.left), right: Math.min(xOf(to), bbox.left + bbox.width)})))
    .filter(({left, right}) => left <= right).sort((a, b) => a.left - b.left || b.right - a.right);
  ctx.textAlign = "left";
  for (const {name, left, right} of bars) {
    const row = [0, 1, 2, 3].find((each) => (ends[each] ?? 0) <= left);
    if (row === undefined) continue;
    ends[row] = right;
    const top = bbox.top + bbox.height - (row + 1) * rowHeight;
    ctx.fillStyle = themeColour("line");
    ctx.fillRect(left, top, Math.max(right - left - scale, scale), rowHeight - scale);
    ctx.fillStyle = themeColour("text");
    if (ctx.measureText(name).width + 6 * scale < right - left) ctx.fillText(name, left + 3 * scale, top + rowHeight / 2);
  }
}

function drawMarks(chart: uPlot, xOf: (seconds: number) => number): void {
  const {ctx, bbox} = chart, scale = devicePixelRatio;
  const mark = (seconds: number, colour: string, label: string, row: number): void => {
    const x = xOf(seconds), isRight = x > bbox.left + bbox.width / 2;
    if (x < bbox.left || x > bbox.left + bbox.width + 1) return;
    ctx.fillStyle = themeColour(colour);
    ctx.fillRect(x - scale / 2, bbox.top, scale, bbox.height);
    ctx.textAlign = isRight ? "right" : "left";
    ctx.fillText(label, x + (isRight ? -5 : 5) * scale, bbox.top + (8 + 14 * row) * scale);
  };
  ctx.save();
  ctx.font = `${12 * scale}px system-ui, sans-serif`;
  ctx.textBaseline = "middle";
  drawRegions(chart, xOf);
  const detail = processesOf(view).reduce((latest, process) =>
    Math.max(latest, process.detail_from_seconds && process.start_seconds + process.detail_from_seconds), 0);
  if (detail > 0) {
    ctx.fillStyle = themeColour("shade");
    ctx.fillRect(bbox.left, bbox.top, Math.min(Math.max(xOf(detail) - bbox.left, 0), bbox.width), bbox.height);
    mark(detail, "faint", "full detail from here on", 2);
  }
  const shortage = data.out_of_memory.find(({process}) => view.process < 0 || process === view.process);
  if (shortage) mark(shortage.seconds, "bad", "refused", 2);
  const peak = peakInView(), peakBytes = levels(view, spaces.indexOf(view.space))[peak];
  if (peakBytes > 0) mark(startOf(peak + 0.5), view.space, `${view.space} peak, ${bytes(peakBytes)}`, 0);
  const {job} = data.resident;
  if (job && jobSteps()) mark(job.peak_seconds, "job", `job peak, ${bytes(job.peak_bytes)}`, 3);
  if (view.at) mark(startOf(view.at + 0.5), "text", time(startOf(view.at)), 1);
  ctx.restore();
}

function makePlot(): uPlot {
  const job = jobSteps();
  const shown = series.map((name, index) => ({name, values: [...levels(view, index).subarray(1)]}))
    .map((each): {name: string; values: number[]} => (job && each.name === "resident" ? {name: "job", values: job} : each))
    .filter(({name, values}) => name === "host" || values.some((value) => value > 0));
  box.setAttribute("aria-label", `Memory over time. The highest: ${shown.map(({name, values}) => `${name} ${bytes(Math.max(...values))}`).join(", ")}`);
  const axis = {stroke: themeColour("faint"), grid: {stroke: themeColour("line"), width: 1}, ticks: {show: false}};
  const stepUnder = (self: uPlot, left: number): number => stepAt(self.posToVal(left, "x") - origin);
  const made = new uPlot({
    width: box.clientWidth, height,
    scales: {
      x: {time: usesClock, range: () => [origin + startOf(view.from), origin + startOf(view.to + 1)]},
      y: {range: (_, __, high) => [0, (high || 1) * 1.25]},
    },
    axes: [
      usesClock ? axis : {...axis, size: 30, values: (_, ticks) => ticks.map((tick) => `${Number(tick.toPrecision(9))} s`)},
      {...axis, size: 76, incrs: Array.from({length: 60}, (_, power) => 2 ** power), values: (_, ticks) => ticks.map(bytes)},
    ],
    cursor: {y: false, drag: {setScale: false, dist: 4}, bind: {dblclick: () => null}, points: {show: false}},
    series: [
      {label: "time", value: (_, seconds) => (seconds === null ? "–" : time(seconds - origin))},
      ...shown.map(({name}): uPlot.Series => ({
        label: name, stroke: themeColour(name), width: 1.5, points: {show: false},
        ...(["job", "resident", "huge"].includes(name) ? {dash: [5, 3]} : {fill: `${themeColour(name)}22`}),
        paths: uPlot.paths.stepped?.({align: 1}), value: (_, value) => (value === null ? "–" : bytes(value)),
      })),
    ],
    hooks: {draw: [(self) => drawMarks(self, (seconds) => self.valToPos(origin + seconds, "x", true))]},
  }, [
    Array.from({length: data.steps + 1}, (_, i) => origin + startOf(i + 1)),
    ...shown.map(({values}) => [...values, values[data.steps - 1]]),
  ], box);
  made.over.addEventListener("pointerdown", (down) => {
    const leftOf = (event: PointerEvent): number => event.clientX - made.over.getBoundingClientRect().left;
    if (down.button !== 0) return;
    addEventListener("pointerup", (up) => {
      const [from, to] = [down, up].map((event) => stepUnder(made, leftOf(event))).sort((a, b) => a - b);
      change(Math.abs(up.clientX - down.clientX) < 4 ? {at: from, figure: "peak"} : {from, to, at: 0});
    }, {once: true});
  });
  made.over.addEventListener("dblclick", () => change(wholeTime));
  return made;
}

export function drawTimeline(): void {
  const wanted = `${view.process} ${themeColour("text")}`;
  if (plotted !== wanted) {
    plot?.destroy();
    plot = makePlot();
    plotted = wanted;
  }
  plot?.setSelect({left: 0, top: 0, width: 0, height: 0}, false);
  plot?.setData(plot.data);
  byId("problem").textContent = "";
  byId<HTMLInputElement>("from").value = plainSeconds(startOf(view.from));
  byId<HTMLInputElement>("to").value = plainSeconds(startOf(view.to + 1));
}

function zoom(factor: number): void {
  const middle = view.at || (view.from + view.to) / 2, half = (view.to - view.from + 1) * factor / 2;
  change({from: Math.max(Math.ceil(middle - half), 1), to: Math.min(Math.floor(middle + half), data.steps)}, "zoom");
}

function move(steps: number): void {
  change({at: Math.min(Math.max((view.at || peakInView()) + steps, view.from), view.to), figure: "peak"}, "move");
}

box.addEventListener("keydown", (event) => {
  const stride = event.shiftKey ? 1 : Math.ceil((view.to - view.from + 1) / 64);
  const action = ({
    "ArrowLeft": () => move(-stride), "ArrowRight": () => move(stride), "+": () => zoom(0.5), "=": () => zoom(0.5),
    "-": () => zoom(2), "Escape": () => change(view.at ? {at: 0} : wholeTime),
  } as Partial<Record<string, () => void>>)[event.key];
  if (!action || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  action();
});

/** One end that passes the other takes that to the end of the run, since it is about to be typed too. */
function takeTyped(end: "from" | "to"): void {
  const seconds = byId<HTMLInputElement>(end).valueAsNumber;
  if (end === "from" ? seconds < data.to_seconds : seconds > data.from_seconds) {
    const step = stepAt(seconds + (end === "from" ? stepSeconds : -stepSeconds) / 2);
    change(end === "from" ? {from: step, to: step > view.to ? data.steps : view.to, at: 0} : {from: step < view.from ? 1 : view.from, to: step, at: 0});
    return;
  }
  change({});
  byId("problem").textContent = `${Number.isNaN(seconds) ? "That is no time" : `There is nothing ${end === "from" ? "from" : "up to"} ${seconds} s`}: ` +
    `this page covers ${plainSeconds(data.from_seconds)} to ${plainSeconds(data.to_seconds)} s.`;
}

for (const end of ["from", "to"] as const) byId(end).addEventListener("change", () => takeTyped(end));
byId("whole").addEventListener("click", () => change(wholeTime));
byId("peak").addEventListener("click", () => change({at: peakInView(), figure: "peak"}));
new ResizeObserver(() => plot?.setSize({width: box.clientWidth, height})).observe(box);
