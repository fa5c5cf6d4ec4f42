// The heading and the cards, for the whole job or for one process, over the whole period.
import {data, nameOf, spaces, usedSpaces, type Process} from "./data";
import {button, byId, make, type Child} from "./dom";
import {bytes, count, margin, percent, time} from "./format";
import {labelOf, measure, processesOf} from "./measure";
import {openProcess} from "./processes";
import {view, wholeTime} from "./view";

function card(kind: string, value: number, title: string, ...lines: Child[]): HTMLElement {
  return make("div", `card ${kind}`, make("b", "", bytes(value)), ` ${title}`, ...lines);
}

function hugeShare(huge: number | null, peak: number): string {
  return huge === null ? "" : `, ${Math.floor(100 * huge / peak)}% huge`;
}

function residentCard(process: Process, title: string, ...lines: Child[]): HTMLElement {
  const peak = process.peak_resident_bytes;
  const parts = process.history.parts.map((value, i) => ({value, label: data.part_labels[i]}))
    .filter(({value}) => value >= peak / 100).sort((a, b) => b.value - a.value);
  return card("resident", peak, title + hugeShare(process.huge_bytes_at_peak, peak), ...lines, make("dl", "", ...parts.flatMap(({value, label}) => {
    const share = make("dd", "share", bytes(value));
    share.style.setProperty("--share", percent(value / peak));
    return [make("dt", "", label), share];
  })));
}

export function drawSummary(): void {
  const isJob = data.processes.length > 1 && view.process < 0;
  const own = data.processes[isJob ? data.resident.peak_process : Math.max(view.process, 0)];
  document.title = byId("title").textContent =
    `hugefirst: ${isJob ? `${count(data.processes.length)} processes` : nameOf(own)}`;
  byId("subtitle").replaceChildren(view.process >= 0 && data.processes.length > 1
    ? make("span", "", button("job", "link", () => openProcess(-1), "← The whole job"),
      ` · on ${own.hostname} · ${own.seconds.toFixed(2)} s · ${own.is_running ? "running" : own.ending}`)
    : `${data.command.join(" ")} · ${time(data.from_seconds)} to ${time(data.to_seconds)} · ${count(data.events)} events`);

  const cards = usedSpaces.map((space) => {
    const whole = {...view, ...wholeTime, space}, {total} = measure(whole);
    const error = Math.sqrt(processesOf(view).reduce((sum, one) => sum + one.margins_of_allocations[spaces.indexOf(space)] ** 2, 0));
    const line = (label: string, value: string): Child[] => [make("dt", "", label), make("dd", "", value)];
    return card(space, isJob ? total.peak : own.peaks[spaces.indexOf(space)], `${space} peak`, make("dl", "",
      ...line(labelOf("end", whole), bytes(total.end)), ...line("allocations", count(total.allocations) + margin(total.allocations, error)),
      ...line("allocated", bytes(total.allocated))));
  });
  const hasResident = own.peak_resident_bytes > 0;
  if (!isJob) {
    byId("cards").replaceChildren(make("div", "cards", ...(hasResident ? [residentCard(own, "resident peak")] : []), ...cards));
    return;
  }
  const [node] = [...data.resident.nodes].sort((a, b) => b.peak_bytes - a.peak_bytes);
  byId("cards").replaceChildren(make("h2", "", "All processes together"), make("div", "cards", ...(hasResident ? [
    card("resident", node.peak_bytes, `resident on ${node.hostname}, at most${hugeShare(node.huge_bytes_at_peak, node.peak_bytes)}`, make("p", "faint",
      "What they share counts in each. The largest alone had ", make("b", "", bytes(own.peak_resident_bytes)), ": ",
      button("largest", "link", () => openProcess(data.resident.peak_process), nameOf(own))))] : []), ...cards));
}
