// What the report has found: refusals, growth, advice and notes. They are of the whole period.
import {data, nameOf, spaces, stepAt, type Holder, type Listed, type Region, type Shortage, type Space} from "./data";
import {button, copyable, make, type Child} from "./dom";
import {bytes, count, formatOfKey, margin, percent, rate, signed, time} from "./format";
import {siteCell, siteColumn, table, type Column} from "./table";
import {change, wholeTime, type View} from "./view";

const mostRows = 5;

const inWholeJob = (space: Space): Partial<View> => ({...wholeTime, process: -1, space});
const keyColumn = (key: string, title = data.labels[key]): Column<Listed> => ({title, show: (row) => formatOfKey(key)(row[key])});
const folded = (kind: string, title: Child[], ...parts: Child[]): HTMLElement =>
  make("details", `finding ${kind}`, make("summary", "", ...title), ...parts);

function refusal(shortage: Shortage, index: number): HTMLElement {
  const place = shortage.space === "device" ? `GPU ${shortage.device}` : shortage.space;
  const then = {...wholeTime, process: shortage.process, space: shortage.space, at: stepAt(shortage.seconds), figure: "peak" as const};
  const finding = folded("shortage", [make("b", "", `Out of ${place} memory`),
    `: ${bytes(shortage.size)} was refused at ${time(shortage.seconds)}, in ${nameOf(data.processes[shortage.process])}.`],
  make("p", "", shortage.cause, ...(shortage.setting === null ? [] : [" Try ", copyable(shortage.setting)])),
  make("h3", "", "The request"), siteCell(shortage.site),
  make("h3", "", `Who held the ${bytes(shortage.held_bytes)}`),
  table("holders", [siteColumn(then), keyColumn("peak_bytes", "held then")], shortage.holders.slice(0, mostRows)));
  finding.toggleAttribute("open", index === 0);
  return finding;
}

function growth(space: Space, process: number): HTMLElement[] {
  const rows = (process < 0 ? data[space].sites.growing : data.processes[process].history.growing[spaces.indexOf(space)]).slice(0, mostRows);
  if (rows.length === 0) return [];
  const since = time((data.from_seconds + data.to_seconds) / 2);
  // Short of the end, where a program may free everything.
  const late = {process, space, from: data.steps / 2 + 1, to: data.steps * 15 / 16, at: 0, figure: "grown" as const};
  return [folded("growth", [make("b", "", `What keeps growing, ${space}`),
    `: ${rows[0].site[0]?.[1] ?? ""}, by ${rate(rows[0].bytes_per_second)} since ${since}`],
  table("growing", [siteColumn(late), {title: "rate", show: (row) => rate(row.bytes_per_second)},
    {title: "sustained growth", show: (row) => `+${bytes(row.growth_bytes)}${margin(row.growth_bytes, row.uncertainty.growth_bytes)}`}], rows))];
}

function holders(): HTMLElement[] {
  const rows = data.holders.filter((row) => row.bytes > 1.5 * row.uncertainty.bytes && row.bytes >= data.holders[0].bytes / 200);
  const spaceOf = ({kind}: Holder): Space =>
    (kind === "malloc" ? "host" : kind === "pinned" ? "pinned" : kind === "device" || kind === "tensors" ? "device" : "mapped");
  return rows.length === 0 ? [] : [folded("holders", [make("b", "", "Largest holders"), ": of every kind of memory, at the peak"],
    table<Holder>("largest", [
      {title: "kind", isText: true, show: ({label}) => label},
      {title: "site", isText: true, show: (row) => make("div", "",
        row.site.length === 0 ? "" : siteCell(row.site, {...inWholeJob(spaceOf(row)), figure: "peak"}, 2), make("div", "site faint", row.detail))},
      {title: "held", show: (row) => bytes(row.bytes) + margin(row.bytes, row.uncertainty.bytes)},
    ], rows))];
}

function regions(): HTMLElement[] {
  const zoomTo = ({spans: [[, from, to]]}: Region): void => change({from: stepAt(from), to: stepAt(to), at: 0});
  const figure = (key: "peak_bytes" | "growth_bytes", format: typeof bytes) => (row: Region): string =>
    (row.count === row.unfinished ? "not ended" : [format(row.host[key]), ...row.gpus.map((gpu) => `${format(gpu[key])} on GPU ${gpu.device}`)].join(", "));
  const rows = [...data.regions].sort((a, b) => b.host.peak_bytes - a.host.peak_bytes).slice(0, 100);
  return rows.length === 0 ? [] : [folded("regions", [make("b", "", "Regions"), ": click a name to zoom to its first"],
    table<Region>("regions", [
      {title: "name", isText: true, show: (row, index) => button(`region ${index}`, "link", () => zoomTo(row), row.name)},
      {title: "times", show: (row) => count(row.count)}, {title: "seconds", show: (row) => row.seconds.toFixed(3)},
      {title: "peak", show: figure("peak_bytes", bytes)}, {title: "growth", show: figure("growth_bytes", signed(bytes))},
    ], rows))];
}

function mishaps(space: Space): HTMLElement[] {
  return (["fallbacks", "failures"] as const).filter((key) => data[space].sites[key].length > 0).map((key) =>
    folded("", [make("b", "", `Sites with ${data.labels[key]}, ${space}`)],
      table(key, [siteColumn({...inWholeJob(space), figure: "allocations"}), keyColumn(key)], data[space].sites[key].slice(0, 20))));
}

function leftOut(): string[] {
  return [
    data.cut_stacks === 0 ? "" : `To keep this page small, ${count(data.cut_stacks)} of ${count(data.stacks)} stacks end early, ` +
      "in “[smaller stacks]”. Their bytes are all counted, and hugefirst export has them whole.",
    data.coarsest_share < 1e-4 ? "" : "To keep this page small, a stack’s changes are shown once they add up to " +
      `${percent(Math.max(data.coarsest_share, 0.001))} of its process’s figures. A report with --from and --to is exact.`,
  ].filter((note) => note !== "");
}

/** Of one process, or with -1 of the job. */
export function findings(process: number): HTMLElement[] {
  return [
    ...data.out_of_memory.filter((shortage) => process < 0 || shortage.process === process).map(refusal),
    ...(process < 0 ? [...holders(), ...regions()] : []),
    ...spaces.flatMap((space) => growth(space, process)),
    ...(process < 0 ? data.advice : []).map((advice) => folded("advice", [make("b", "", "Advice"), `: ${advice.finding}`],
      make("p", "", "Try ", copyable(advice.setting)),
      table("advice", [siteColumn(), keyColumn(advice.figure)], advice.sites.slice(0, mostRows)))),
    ...(process < 0 ? spaces.flatMap(mishaps) : []),
    ...[...data.notes, ...leftOut()].map((note) => make("p", "note", note)),
  ];
}
