// The heading and the cards, for the whole job or for one process, over the whole period.
import {data, nameOf, spaces, usedSpaces, type Job, type Process} from "./data";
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

function partList(parts: {value: number; label: string}[], peak: number): HTMLElement {
  return make("dl", "", ...parts.filter(({value}) => value >= peak / 100).sort((a, b) => b.value - a.value).flatMap(({value, label}) => {
    const share = make("dd", "share", bytes(value));
    share.style.setProperty("--share", percent(value / peak));
    return [make("dt", "", label), share];
  }));
}

function residentCard({peak_resident_bytes: peak, huge_bytes_at_peak: huge, history}: Process): HTMLElement {
  return card("resident", peak, `resident peak${hugeShare(huge, peak)}`,
    partList(history.parts.map((value, i) => ({value, label: data.part_labels[i]})), peak));
}

function jobCard(job: Job): HTMLElement {
  const labels = {own: "private", copied: "copied after fork", shared: "shared memory", page_tables: "page tables", other: "other"};
  const largest = data.processes[data.resident.peak_process];
  return card("job", job.peak_bytes, `job peak on ${job.hostname}${job.is_measured ? "" : ", at most"}`,
    job.is_measured ? partList(Object.entries(labels).map(([key, label]) => ({value: job.parts[key], label})), job.peak_bytes) : "",
    make("p", "faint", "The largest process: ", button("largest", "link", () => openProcess(data.resident.peak_process), nameOf(largest))));
}

export function drawSummary(): void {
  const isJob = data.processes.length > 1 && view.process < 0;
  const own = data.processes[isJob ? data.resident.peak_process : Math.max(view.process, 0)];
  document.title = byId("title").textContent =
    `hugefirst: ${isJob ? `${count(data.processes.length)} processes` : nameOf(own)}`;
  byId("subtitle").replaceChildren(view.process >= 0 && data.processes.length > 1
    ? make("span", "", button("job", "link", () => openProcess(-1), "← The whole job"),
      ` · ${own.command} · on ${own.hostname} · ${own.seconds.toFixed(2)} s · ${own.is_running ? "running" : own.ending}`)
    : `${data.command.join(" ")} · ${time(data.from_seconds)} to ${time(data.to_seconds)} · ${count(data.events)} events`);

  const cards = usedSpaces.map((space) => {
    const whole = {...view, ...wholeTime, space}, {total} = measure(whole);
    const error = Math.sqrt(processesOf(view).reduce((sum, one) => sum + one.margins_of_allocations[spaces.indexOf(space)] ** 2, 0));
    const line = (label: string, value: string): Child[] => [make("dt", "", label), make("dd", "", value)];
    return card(space, isJob ? total.peak : own.peaks[spaces.indexOf(space)], `${space} peak`, make("dl", "",
      ...line(labelOf("end", whole), bytes(total.end)), ...line("allocations", count(total.allocations) + margin(total.allocations, error)),
      ...line("allocated", bytes(total.allocated))));
  });
  const job = view.process < 0 && data.job_steps ? data.resident.job : undefined;
  byId("cards").replaceChildren(isJob ? make("h2", "", "All processes together") : "",
    make("div", "cards", job ? jobCard(job) : "", !isJob && own.peak_resident_bytes > 0 ? residentCard(own) : "", ...cards));
  byId("opening").hidden = (view.process >= 0 && data.processes.length > 1) || data.diff !== undefined || data.opening.length === 0;
  byId("opening").replaceChildren(...data.opening.map((sentence) => make("p", "", sentence)));
}
