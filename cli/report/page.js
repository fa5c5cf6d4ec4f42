// Text from a trace enters the page only as text nodes.
(() => {
  "use strict";
  const byId = (id) => document.getElementById(id);
  const data = JSON.parse(byId("data").textContent);
  const colours = {host: "#2563c9", device: "#1a9a5b", pinned: "#d9730d", mapped: "#0e8f9c",
    resident: "#6b7280", huge: "#9b4fd1"};
  const allSpaces = ["host", "device", "pinned", "mapped"];
  const isUsed = (figures) => figures.allocations + figures.failures + figures.fallbacks > 0;
  const spaces = allSpaces.filter((space) => space === "host" || isUsed(data[space]));

  function make(tag, className, ...children) {
    const element = document.createElement(tag);
    element.className = className;
    element.append(...children);
    return element;
  }

  const count = (value) => value.toLocaleString("en-US");
  function bytes(value) {
    const power = Math.min(6, Math.floor(Math.log2(Math.max(Math.abs(value), 1)) / 10));
    return power === 0 ? `${value} B` : `${(value / 1024 ** power).toFixed(1)} ${" KMGTPE"[power]}iB`;
  }
  const formatOf = (figure) => (figure.endsWith("_bytes") ? bytes : count);

  function stack(frames) {
    return make("div", "stack", ...frames.map((frame) => {
      const place = frame.line ? `${frame.file.split("/").pop()}:${frame.line}` : frame.module;
      const shown = frame.python || frame.function.startsWith(`${place}+`) ? "" : ` ${place}${frame.inlined ? " (inlined)" : ""}`;
      return make("div", "", frame.function, make("span", "place", shown));
    }));
  }

  // A column has a title, a value to sort by, and perhaps a way to show the value and its row.
  const text = (title, value, show) => ({title, value, show, isText: true});
  const figureColumn = (figure) => ({title: data.labels[figure], value: (row) => row[figure], show: formatOf(figure)});
  const siteColumn = text("site", (site) => site.frames[0]?.function ?? "", (_, site) => stack(site.frames));

  function table(columns, rows, sortedBy = -1) {
    const body = make("tbody", "");
    const kind = (column) => (column.isText ? "text" : "");
    const heads = columns.map((column) => make("th", kind(column), make("button", "", column.title)));
    const cell = (column, row) => make("td", kind(column), (column.show ?? String)(column.value(row), row));
    const draw = () => body.replaceChildren(...rows.map((row) => make("tr", "", ...columns.map((c) => cell(c, row)))));
    function sort(index) {
      const {value, isText} = columns[index];
      const before = heads[index].getAttribute("aria-sort");
      const ascends = before ? before === "descending" : isText;
      heads.forEach((head) => head.removeAttribute("aria-sort"));
      heads[index].setAttribute("aria-sort", ascends ? "ascending" : "descending");
      rows = [...rows].sort((a, b) => ((value(a) > value(b)) - (value(a) < value(b))) * (ascends ? 1 : -1));
      draw();
    }
    heads.forEach((head, index) => head.addEventListener("click", () => sort(index)));
    sortedBy < 0 ? draw() : sort(sortedBy);
    return make("table", "", make("thead", "", make("tr", "", ...heads)), body);
  }

  function showSummary() {
    const [first, ...others] = data.processes;
    document.title = byId("title").textContent =
      `hugefirst: ${others.length ? `${count(data.processes.length)} processes` : first.program}`;
    byId("subtitle").textContent = `${first.command.join(" ")} · ${data.seconds.toFixed(2)} s · ${count(data.events)} events`;
    if (data.resident.peak_bytes > 0) {
      const parts = Object.entries(data.resident.parts).filter(([, value]) => value >= data.resident.peak_bytes / 100);
      const card = make("div", "card", make("b", "", bytes(data.resident.peak_bytes)), " resident peak",
        make("p", "", parts.map(([name, value]) => `${data.part_labels[name]}: ${bytes(value)}`).join(" · ")));
      card.style.borderTopColor = colours.resident;
      byId("cards").append(card);
    }
    for (const space of spaces) {
      const figures = data[space];
      const line = (...names) => make("p", "", names.map((n) => `${data.labels[n]}: ${formatOf(n)(figures[n])}`).join(" · "));
      const card = make("div", "card", make("b", "", bytes(figures.peak_bytes)), ` ${space} peak`,
        line("allocations", "leaked_bytes"), line("cache_hits", "fallbacks", "failures"));
      card.style.borderTopColor = colours[space];
      byId("cards").append(card);
    }
  }

  function showFindings() {
    const add = (kind, ...parts) => byId("findings").append(make("div", `finding ${kind}`, ...parts));
    const more = (title, ...parts) => make("details", "", make("summary", "", ...title), ...parts);
    for (const shortage of data.out_of_memory) {
      const place = shortage.space === "device" ? `GPU ${shortage.device}` : shortage.space;
      add("shortage", more([make("b", "", `Out of ${place} memory`), ` at ${shortage.seconds.toFixed(3)} s in pid ` +
        `${data.processes[shortage.process].pid}: ${bytes(shortage.size)} was refused, with ${bytes(shortage.held_bytes)} held.`],
      stack(shortage.frames), table([siteColumn, {...figureColumn("peak_bytes"), title: "held then"}], shortage.holders, 1)));
    }
    for (const advice of data.advice) {
      add("advice", more([make("b", "", "Try "), make("code", "", advice.setting), ` ${advice.finding}`],
        table([siteColumn, figureColumn(advice.figure)], advice.sites, 1)));
    }
    for (const note of data.notes) add("note", note);
  }

  function showChanges() {
    byId("changes").hidden = false;
    for (const space of allSpaces) {
      for (const [question, sites] of Object.entries(data.diff[space].sites)) {
        if (sites.length === 0) continue;
        const figure = data.question_figures[question], show = formatOf(figure), {before, after} = data.diff[space];
        byId("changes").append(make("h3", "", `${space} ${data.labels[figure]}: ${show(before[figure])} to ${show(after[figure])}`),
          table([siteColumn, ...["before", "after"].map((title) => ({title, value: (site) => site[title], show})),
            {title: "change", value: (site) => site.after - site.before, show}], sites));
      }
    }
  }

  function showTimeline() {
    const {step_seconds: step, series} = data.timeline;
    const names = Object.keys(series).filter((name) => series[name].some((value) => value > 0));
    const size = () => ({width: byId("timeline").clientWidth, height: 220});
    const plot = new charts.uPlot({
      ...size(),
      scales: {x: {time: false}, y: {range: (_, low, high) => [0, (high || 1) * 1.05]}},
      axes: [{values: (_, ticks) => ticks.map((tick) => `${tick} s`)},
        {size: 80, incrs: Array.from({length: 60}, (_, power) => 2 ** power), values: (_, ticks) => ticks.map(bytes)}],
      series: [{label: "seconds"}, ...names.map((name) => ({
        label: name, stroke: colours[name], width: 1.5, points: {show: false},
        ...(allSpaces.includes(name) ? {fill: `${colours[name]}22`} : {dash: [5, 3]}),
        paths: charts.uPlot.paths.stepped({align: 1}), value: (_, value) => (value === null ? "–" : bytes(value)),
      }))],
    }, [series.host.map((_, i) => i * step), ...names.map((name) => series[name])], byId("timeline"));
    addEventListener("resize", () => plot.setSize(size()));
  }

  let flame;
  function showFlame() {
    const space = byId("space").value, figure = byId("figure").value, show = formatOf(figure);
    const column = 2 + data.flame_figures.indexOf(figure), rows = data.flames[space];
    const nodes = rows.map((row) => ({name: row[1], value: row[column], children: []}));
    nodes.forEach((node, i) => i > 0 && node.value > 0 && nodes[rows[i][0]].children.push(node));
    byId("flame").replaceChildren();
    flame = undefined;
    if (!nodes[0]?.value) return byId("flame").append("Nothing to show for this figure.");
    const share = (value) => `${show(value)}, ${(100 * value / nodes[0].value).toFixed(1)}%`;
    const shade = (name) => [...name].reduce((sum, letter) => (sum * 31 + letter.charCodeAt(0)) % 97, 0) / 97;
    const hue = {host: 215, device: 148, pinned: 30, mapped: 186}[space];
    flame = charts.flamegraph().width(byId("flame").clientWidth - 16).inverted(true).sort(true).minFrameSize(1)
      .transitionDuration(0).setDetailsElement(byId("detail"))
      .setLabelHandler((node) => `${node.data.name}: ${share(node.data.value)}`)
      .setColorMapper(({data: {name}, highlight}) => highlight ? "#f5c400" : `hsl(${hue - 12 + 24 * shade(name)} 65% ${74 + 12 * shade(name)}%)`)
      .setSearchMatch((node, term) => term !== "" && node.data.name.toLowerCase().includes(term.toLowerCase()))
      .setSearchHandler((_, sum) => { byId("found").textContent = byId("search").value ? `Matched: ${share(sum)}` : ""; });
    charts.select("#flame").datum(nodes[0]).call(flame);
    flame.search(byId("search").value);
  }

  function showSites() {
    const sites = Object.values(data[byId("space").value].sites).flat();
    const distinct = [...new Map(sites.map((site) => [JSON.stringify(site.frames), site])).values()];
    const figures = [...data.flame_figures, "fallbacks", "failures"];
    byId("sites").replaceChildren(table([siteColumn, ...figures.map(figureColumn)], distinct, 1 + figures.indexOf(byId("figure").value)));
  }

  function showProcesses() {
    const total = (figure) => ({...figureColumn(figure), value: (p) => allSpaces.reduce((sum, s) => sum + p[s][figure], 0)});
    byId("processes").append(table([
      text("program", (p) => p.program), text("host", (p) => p.hostname), text("ending", (p) => p.ending),
      {title: "rank", value: (p) => p.rank ?? -1, show: (rank) => (rank < 0 ? "" : String(rank))},
      {title: "pid", value: (p) => p.pid}, {title: "seconds", value: (p) => p.seconds, show: (s) => s.toFixed(2)},
      ...spaces.map((space) => ({title: `${space} peak`, value: (p) => p[space].peak_bytes, show: bytes})),
      {title: "resident", value: (p) => p.peak_resident_bytes, show: bytes}, total("leaked_bytes"), total("failures"),
    ], data.processes));
  }

  byId("space").append(...spaces.map((space) => new Option(space)));
  byId("space").value = data.out_of_memory[0]?.space ?? (data.mapped.peak_bytes > data.host.peak_bytes ? "mapped" : "host");
  byId("figure").append(...data.flame_figures.map((figure) => new Option(data.labels[figure], figure)));
  for (const id of ["space", "figure"]) byId(id).addEventListener("change", () => { showFlame(); showSites(); });
  byId("search").addEventListener("input", () => flame?.search(byId("search").value));
  byId("reset").addEventListener("click", () => flame?.resetZoom());
  addEventListener("resize", showFlame);
  showSummary();
  showFindings();
  if (data.diff) showChanges();
  showSites();
  showProcesses();
  showTimeline();
  showFlame();
})();
