// Uses the report's page as a reader would.
// Usage: node page_test.mjs BUILD_FOLDER chromium|firefox-esr [FOLDER_FOR_SCREENSHOTS]
/* global document, getComputedStyle, getSelection, history, innerWidth, location, navigator */
import assert from "node:assert/strict";
import {execFileSync} from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import process from "node:process";
import {after, test} from "node:test";
import {fileURLToPath, pathToFileURL} from "node:url";
import playwright from "playwright-core";

const build = path.resolve(process.argv[2]), [browserName, screenshots] = process.argv.slice(3);
const executablePath = process.env.PATH.split(":").map((folder) => path.join(folder, browserName)).find(fs.existsSync);

const scratch = fs.mkdtempSync(path.join(os.tmpdir(), "hugefirst-page-"));
// A distribution's Firefox is driven through WebDriver BiDi, which cannot choose a theme for one page.
const browser = browserName === "chromium" ? await playwright.chromium.launch({executablePath, args: ["--disable-gpu", "--disable-quic"]}) :
  await playwright._bidiFirefox.launch({executablePath, channel: "moz-firefox", firefoxUserPrefs: {"ui.systemUsesDarkTheme": 1}});
after(async () => {
  await browser.close();
  fs.rmSync(scratch, {recursive: true});
});

const subjects = path.join(build, "test/trace_subjects");
let made = 0;

function trace(words, settings = {}, folder = path.join(scratch, String(++made)), program = subjects) {
  const env = {LD_PRELOAD: path.join(build, "lib/libhugefirst.so"), HUGEFIRST_TRACE: folder, HUGEFIRST_TRACE_SAMPLE: "0", ...settings};
  execFileSync(program, ["--body", ...words], {env, stdio: "ignore"});
  return folder;
}

// Runs `use` on the page of a report, which may neither fail nor ask for anything else.
async function withPage(name, words, use, options = {}) {
  const file = path.join(scratch, `${++made}.html`), problems = [];
  execFileSync(path.join(build, "bin/hugefirst"), ["report", "--html", "-o", file, ...words]);
  const page = await browser.newPage({viewport: {width: 1200, height: 900}, ...options});
  page.on("pageerror", (error) => problems.push(error));
  page.on("console", (message) => message.type() === "error" && problems.push(message.text()));
  page.on("request", (request) => request.url().startsWith("file:") || problems.push(request.url()));
  await page.goto(pathToFileURL(file).href);
  page.setDefaultTimeout(10_000);
  if (screenshots) await page.screenshot({path: path.join(screenshots, `${name}.png`), fullPage: true});
  await use(page, fs.statSync(file).size);
  await page.close();
  assert.deepEqual(problems, []);
}

const frame = (page, name) => page.locator("#flame .frame").filter({hasText: new RegExp(`^${name}$`)}).first();
const firstSite = (page) => page.locator("#sites tbody td").first().innerText();
const shown = async (page) => ({
  scope: await page.innerText("#scope"), found: await page.innerText("#found"), site: await firstSite(page),
  frames: await page.locator("#flame .frame").allTextContents(),
  controls: await page.locator("section select, section input").evaluateAll((all) => all.map((one) => one.value)),
});

// Firefox reports no load for a move within a page.
const move = (page, hash) => page.evaluate((wanted) => new Promise((done) => {
  if (wanted === location.hash) return done();
  globalThis.addEventListener("popstate", () => done(), {once: true});
  if (wanted === null) history.back();
  else location.hash = wanted;
}), hash);

async function dragOnTimeline(page, from, to) {
  await page.locator("#timeline").scrollIntoViewIfNeeded();
  const {x, y, width} = await page.locator("#timeline .u-over").boundingBox();
  await page.mouse.move(x + from * width, y + 50);
  await page.mouse.down();
  await page.mouse.move(x + to * width, y + 50, {steps: 3});
  await page.mouse.up();
}

const server = trace(["serves", "2000"]);

test("time drives the flame graph and the table", () => withPage("server", [server], async (page) => {
  assert.match(await firstSite(page), /^server::spikes/);
  await dragOnTimeline(page, 0.5, 0.999);
  assert.match(await firstSite(page), /^server::fills_cache/);
  assert.equal(await frame(page, "server::spikes").count(), 0);
  assert.match(await frame(page, "server::fills_cache").getAttribute("title"), /: 32\.0 MiB/);
  await page.selectOption("#figure", "grown");
  assert.match(await firstSite(page), /^server::fills_late/);

  await page.click("#whole");
  await dragOnTimeline(page, 0.03, 0.03);
  assert.match(await page.innerText("#scope"), /^At .* held at this moment/);
  assert.equal(await frame(page, "server::fills_late").count(), 0);
  await page.click("#peak");
  assert.match(await frame(page, "server::spikes").getAttribute("title"), /: 64\.0 MiB/);

  await page.click(".growth summary");
  await page.locator(".growth .link").first().click();
  assert.match(await page.innerText("#detail"), /^server::drips: /);
}));

test("the view survives Back, reload and a resize", () => withPage("state", [server], async (page) => {
  const first = await shown(page);
  await page.selectOption("#figure", "end");
  await page.locator("#search").pressSequentially("FILLS_");
  assert.match(await page.innerText("#found"), /^Matched: 48\.0 MiB/);
  await frame(page, "server::fills_cache").click();
  assert.equal(await page.innerText("#found"), "Matched: 32.0 MiB, 100.0% of the zoom");
  const zoomed = await shown(page);
  await page.setViewportSize({width: 800, height: 600});
  assert.deepEqual(await shown(page), zoomed);
  await page.reload();
  assert.deepEqual(await shown(page), zoomed);
  for (let i = 0; i < 3; i++) await move(page, null);
  assert.deepEqual(await shown(page), first);
  await move(page, "#process=9&space=x&figure=constructor&from=-1&to=1e9&frame=1e9&order=50&change=toString");
  assert.deepEqual(await shown(page), first);
}));

test("it works by keyboard, in the dark, at 700 pixels", () => withPage("dark", [server], async (page) => {
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
  assert.ok((await page.locator("#sites tbody td").first().boundingBox()).width >= 190);
  assert.equal(await page.evaluate(() => getComputedStyle(document.body).backgroundColor), "rgb(18, 21, 27)");
  await page.focus("#whole");
  for (const key of ["Tab", "ArrowRight", "+"]) await page.keyboard.press(key);
  assert.match(page.url(), /to=\d+&at=\d+/);
  for (const key of ["Escape", "Escape", "Tab", "Tab", "Tab", "Tab", "ArrowDown", "Enter", "ArrowDown", "Enter"]) await page.keyboard.press(key);
  assert.equal(await page.locator("#flame .caller").count(), 2);
  await page.keyboard.press("Escape");
  assert.equal(await page.locator("#flame .caller").count(), 0);
}, {viewport: {width: 700, height: 900}, colorScheme: "dark"}));

test("each rank of a job opens its own view", () => {
  const job = path.join(scratch, "job");
  for (const rank of [0, 1, 2]) trace(["known_sites", String(1 + 2 * rank)], {OMPI_COMM_WORLD_RANK: String(rank)}, job);
  return withPage("job", [job], async (page) => {
    await page.selectOption("#figure", "end");
    assert.match(await frame(page, "subject::leaks").getAttribute("title"), /: 18\.0 MiB/);
    await page.locator("#processes th").getByText("never freed").click();
    await page.locator("#processes .link").first().click();
    assert.match(await page.title(), /rank 2/);
    assert.match(await frame(page, "subject::leaks").getAttribute("title"), /: 10\.0 MiB/);
    await page.getByText("The whole job").click();
    assert.match(await page.title(), /3 processes/);
  });
});

test("a refusal shows its limit, the holders and a setting", () =>
  withPage("refusal", [trace(["runs_out_of_memory", "9000000"], {HUGEFIRST_HOST_LIMIT: "100M"})], async (page) => {
    const text = await page.locator(".shortage").first().innerText();
    for (const part of [/HUGEFIRST_HOST_LIMIT is 100 MiB/, /HUGEFIRST_HOST_LIMIT=\d+M/, /subject::leaks/, /40\.0 MiB/]) assert.match(text, part);
  }));

test("a comparison leads with signed changes", () =>
  withPage("comparison", ["--diff", trace(["known_sites"]), server], async (page) => {
    assert.match(await page.innerText("#movers"), /Grew most[^]*server::spikes[^]*\+64\.0 MiB[^]*Shrank most[^]*−48\.0 MiB/);
    const {y, height} = await page.locator("#changes").boundingBox();
    assert.ok(y < 120 && height < 900);
  }));

test("hostile names stay text", () => {
  const name = "<img src=x onerror=document.title=1><!--<script>\"']", program = path.join(scratch, name);
  // Stripped, so that its frames are named after it.
  execFileSync("strip", ["-o", program, "--remove-section=.note.gnu.build-id", subjects]);
  const folder = trace(["known_sites", "3", "</script><img src=x>"], {}, undefined, program);
  return withPage("hostile", [folder], async (page) => {
    await page.locator("#sites .link").first().click();
    await page.reload();
    for (const text of [await page.title(), await firstSite(page), await page.inputValue("#search"), await page.innerText("#detail")])
      assert.ok(text.includes(name), text);
    assert.equal(await page.locator("img").count(), 0);
  });
});

test("300,000 stacks give a small page that says what it left out", () =>
  withPage("stacks", [trace(["has_many_stacks", "300000"])], async (page, bytes) => {
    assert.ok(bytes < 20e6);
    assert.match(await page.innerText("#findings"), /of 300,0\d\d stacks end early/);
    assert.match(await page.innerText("#sites"), /server::drips/);
    await page.selectOption("#figure", "allocations");
    assert.match(await page.innerText("#scope"), /: 300,0\d\d allocations/);
  }));

function tracePython(mode) {
  const folder = path.join(scratch, `python-${mode}`), script = path.join(path.dirname(fileURLToPath(import.meta.url)), "stages.py");
  execFileSync(path.join(build, "bin/hugefirst"), ["trace", "-o", folder, "/usr/bin/python3", "-B", script, mode], {stdio: "ignore"});
  return folder;
}

const stages = tracePython("alone"), pythonJob = tracePython("job");
const mebibytesIn = (text) => Number(/([\d.]+) MiB/.exec(text)[1]);

async function type(page, id, text) {
  await page.fill(id, text);
  await page.press(id, "Enter");
}

test("a process opens where its memory is, whatever moment was picked", () => withPage("python-job", [pythonJob], async (page) => {
  await page.selectOption("#space", "host");
  await dragOnTimeline(page, 0.001, 0.001);
  await page.locator("#processes .link").getByText("stages.py left").click();
  assert.equal(await page.inputValue("#space"), "mapped");
  assert.ok(mebibytesIn(await page.innerText("#scope")) > 40);
}));

test("workers are told apart, and a job has one peak", () => withPage("python-job", [pythonJob], async (page) => {
  assert.equal(new Set(await page.locator("#processes .link").allTextContents()).size, 4);
  const headline = await page.innerText(".card.job > b");
  assert.ok((await page.getAttribute("#timeline", "aria-label")).includes(`job ${headline}`));
  assert.equal(mebibytesIn(await page.innerText("#opening")), mebibytesIn(headline));
}));

test("a process that has exited holds nothing, and an empty zoom is no bar", () => withPage("exited", [pythonJob], async (page) => {
  await page.locator("#processes .link").getByText("stages.py brief").click();
  await page.selectOption("#figure", "end");
  assert.ok(mebibytesIn(await page.innerText("#scope")) >= 8);
  await page.locator("#sites .link").first().click();
  await dragOnTimeline(page, 0.9, 0.9);
  await page.selectOption("#figure", "end");
  assert.match(await page.innerText("#scope"), /: 0 B held at the end/);
  assert.equal(await page.locator("#flame .frame:not(.empty)").count(), 0);
}));

test("each site's link shows that site", () => withPage("stages", [stages], async (page) => {
  for (const space of ["host", "mapped"]) {
    const open = () => move(page, `#space=${space}`);
    await open();
    for (let i = 0; i < Math.min(await page.locator("#sites .link").count(), 8); i++, await open()) {
      const link = page.locator("#sites .link").nth(i), name = await link.innerText();
      await link.click();
      assert.doesNotMatch(await page.innerText("#detail"), /^Nothing/, name);
      assert.ok((await page.locator("#flame .match").allTextContents()).includes(name), name);
    }
  }
}));

test("a typed range is taken as typed, or refused", () => withPage("stages", [stages], async (page) => {
  for (const [id, text] of [["#from", "0.1"], ["#to", "0.2"], ["#from", "0.5"], ["#to", "0.7"]]) await type(page, id, text);
  const range = async () => [Number(await page.inputValue("#from")).toFixed(1), Number(await page.inputValue("#to")).toFixed(1)];
  assert.deepEqual(await range(), ["0.5", "0.7"]);
  await type(page, "#from", "2000");
  assert.match(await page.innerText("#problem"), /nothing from 2000 s/);
  assert.deepEqual(await range(), ["0.5", "0.7"]);
}));

test("a search shows a match, or where to find one", () => withPage("stages", [stages], async (page) => {
  await page.fill("#search", "no such function");
  assert.match(await page.innerText("#found"), /^No function/);
  await page.fill("#search", "remember");
  await page.locator("#found .link").click();
  assert.equal(await page.inputValue("#space"), "host");
  await page.selectOption("#figure", "allocated");
  await page.locator("#flame").evaluate((box) => {
    box.style.maxHeight = "60px";
    box.scrollTop = 9999;
  });
  await page.fill("#search", "enrich");
  const [box, match] = [await page.locator("#flame").boundingBox(), await page.locator("#flame .match").first().boundingBox()];
  assert.ok(match.y >= box.y && match.y < box.y + box.height);
}));

test("a zoom keeps the user's line, and outlasts a change of space", () => withPage("stages", [stages], async (page) => {
  await move(page, "#space=mapped&figure=allocations");
  await page.locator("#flame .frame").last().dispatchEvent("click");
  assert.match((await page.locator("#flame .caller").allTextContents()).join(), /stages\.py/);
  await page.click("#reset");
  await frame(page, "load .*").click();
  await page.selectOption("#space", "host");
  assert.match(await page.innerText("#detail"), /^load /);
}));

test("a late leak has its own rate", () => withPage("stages", [stages], async (page) => {
  const text = await page.locator(".growth summary").getByText("remember").innerText();
  assert.ok(Math.abs(mebibytesIn(text) - 25) < 6, text);
}));

test("a GPU's page opens at its refusal, and a setting is copied without the clipboard API", {skip: !fs.existsSync(path.join(build, "test/gpu_scenarios")) && "this build is host-only"}, () => {
  const settings = {HUGEFIRST_TRACE_SAMPLE: "512K", FAKE_CUDA_MIB: "1024", LD_LIBRARY_PATH: path.join(build, "fake-cuda")};
  return withPage("gpu", [trace(["trains"], settings, undefined, path.join(build, "test/gpu_scenarios"))], async (page) => {
    assert.equal(await page.inputValue("#space"), "device");
    assert.match(await page.innerText(".shortage"), /Out of GPU 0 memory[^]*subject::load_weights/);
    await page.locator(".shortage .link").first().click();
    assert.match(await page.innerText("#detail"), /: 200\.0 MiB/);
    await page.evaluate(() => Object.defineProperty(navigator, "clipboard", {value: undefined}) && true);
    await page.locator(".advice summary").first().click();
    await page.locator(".advice .copyable button").first().click();
    assert.match(await page.locator(".advice .copyable button").first().innerText(), /^Selected/);
    assert.match(await page.evaluate(() => getSelection().toString()), /^HUGEFIRST_/);
  });
});
