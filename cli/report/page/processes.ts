// A job's processes, each of which opens its own timeline and stacks.
import {data, spaces, usedSpaces, type Process} from "./data";
import {button, byId, make} from "./dom";
import {bytes, count, rate, type Format} from "./format";
import {table, type Column} from "./table";
import {change, largestSpace, view, wholeTime} from "./view";

const mostRows = 500;

/** At its peak in the space where it has the most, whatever was chosen for another. */
export function openProcess(process: number): void {
  change({...wholeTime, process, space: largestSpace(process < 0 ? data.processes : [data.processes[process]]), frame: 0});
  scrollTo(0, 0);
}

const growthOf = ({history}: Process): number => history.growing.flat().reduce((sum, site) => sum + site.bytes_per_second, 0);
const formatGrowth: Format = (perSecond) => (perSecond === 0 ? "" : rate(perSecond));

const fields: {title: string; value: (process: Process) => number | string; format?: Format}[] = [
  {title: "command", value: (process: Process) => process.command.replace(/^\S*\//, "") || process.program},
  {title: "rank", value: (process: Process) => process.rank ?? -1, format: (rank: number) => (rank < 0 ? "" : String(rank))},
  {title: "host", value: (process: Process) => process.hostname},
  {title: "pid", value: (process: Process) => process.pid, format: String},
  {title: "ending", value: (process: Process) => (process.is_running ? "running" : process.ending)},
  {title: "seconds", value: (process: Process) => process.seconds, format: (seconds: number) => seconds.toFixed(2)},
  {title: "resident peak", value: (process: Process) => process.peak_resident_bytes, format: bytes},
  ...usedSpaces.map((space) =>
    ({title: `${space} peak`, value: (process: Process) => process.peaks[spaces.indexOf(space)], format: bytes})),
  {title: "never freed", value: (process: Process) => process.leaked_bytes, format: bytes},
  {title: "keeps growing", value: growthOf, format: formatGrowth},
  {title: "failures", value: (process: Process) => process.failures, format: count},
].filter(({title, value}) => !["rank", "host", "keeps growing", "failures"].includes(title) ||
  data.processes.some((process) => value(process) !== (["rank", "host"].includes(title) ? value(data.processes[0]) : 0)));

export function drawProcesses(): void {
  byId("job").hidden = data.processes.length === 1 || view.process >= 0;
  const rows = data.processes.map((_, index) => index), sorted = fields.at(view.order === 0 ? Infinity : Math.abs(view.order) - 1);
  if (sorted) {
    const keys = data.processes.map(sorted.value);
    rows.sort((a, b) => (Number(keys[a] > keys[b]) - Number(keys[a] < keys[b])) * Math.sign(view.order));
  }
  const columns = fields.map(({title, value, format}, index): Column<number> => ({
    title, isText: !format,
    show: (row) => {
      const own = value(data.processes[row]), text = format ? format(Number(own)) : String(own);
      return index === 0 ? button(`process ${row}`, "link", () => openProcess(row), text) : text;
    },
    sort: () => change({order: sorted === fields[index] ? -view.order : (index + 1) * ([bytes, count, formatGrowth].some((own) => own === format) ? -1 : 1)}),
    order: sorted !== fields[index] ? undefined : view.order > 0 ? "ascending" : "descending",
  }));
  byId("processes").replaceChildren(table("processes", columns, rows.slice(0, mostRows)), rows.length <= mostRows ? "" :
    make("p", "faint", `The first ${mostRows} of ${count(rows.length)} processes. Sort to see others.`));
}
