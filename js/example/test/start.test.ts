import assert from 'node:assert/strict'
import { spawn, spawnSync } from 'node:child_process'
import { once } from 'node:events'
import { mkdtemp, readdir, rm } from 'node:fs/promises'
import type { AddressInfo } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { test, type TestContext } from 'node:test'

import { serve } from '../site.ts'
import { launchChromium, Tab } from './tab.ts'
import { eventually, patience } from './waiting.ts'

const js = join(import.meta.dirname, '../..')

/** A command line in a process group of its own, as a terminal runs it. */
class Job {
  output = ''
  readonly #shell
  readonly #closed

  constructor(t: TestContext, line: string, cwd: string, env = process.env) {
    this.#shell = spawn(line, { shell: true, detached: true, cwd, env })
    this.#closed = once(this.#shell, 'close')
    for (const stream of [this.#shell.stdout, this.#shell.stderr]) {
      stream.setEncoding('utf8').on('data', (text: string) => (this.output += text))
    }
    t.after(() => this.#signal('SIGKILL'))
  }

  type(line: string): void {
    this.#shell.stdin.write(`${line}\n`)
  }

  expect(pattern: RegExp): Promise<string> {
    return eventually(() => pattern.exec(this.output)?.[0] ?? assert.fail(`no ${String(pattern)} in:\n${this.output}`))
  }

  /** Presses Ctrl-C, and waits until no process of the job is left. */
  async interrupt(): Promise<void> {
    assert.ok(this.#signal('SIGINT'), `it has ended already:\n${this.output}`)
    await eventually(() => { assert.ok(!this.#signal(0), 'a process is left') })
    await this.#closed
  }

  /** Reports whether any process got it. */
  #signal(signal: NodeJS.Signals | 0): boolean {
    try {
      return process.kill(-Number(this.#shell.pid), signal)
    } catch {
      return false
    }
  }
}

/** Starts the documented command, and returns with it a check that it has left no file and no complaint. */
async function startExample(t: TestContext): Promise<[Job, expectTidy: () => Promise<void>]> {
  const temporary = await mkdtemp(join(tmpdir(), 'gossip-start-'))
  t.after(() => rm(temporary, { recursive: true }))
  const job = new Job(t, 'npm run example -- --port 0', js, { ...process.env, TMPDIR: temporary })
  return [job, async () => {
    assert.deepEqual((await readdir(temporary)).filter((name) => name !== 'node-compile-cache'), []) // which is npm's
    assert.doesNotMatch(job.output, /example:|error|warning/i)
  }]
}

void test('the documented command serves a page that talks with gossip chat, and Ctrl-C ends it all', async (t) => {
  const browser = await launchChromium()
  t.after(() => browser.close())
  const [example, expectTidy] = await startExample(t)
  const url = await example.expect(/http:\/\/127\.0\.0\.1:\d+\//)
  const terminal = new Job(t, await example.expect(/go run .*(?=\n)/), join(js, '..'))

  const tab = new Tab(await browser.newPage())
  await tab.page.goto(url)
  terminal.type('from the terminal')
  await tab.expectTexts('.text', ['from the terminal'])
  await tab.say('from the page')
  await terminal.expect(new RegExp(`${await tab.id()}.*: from the page\n`))
  await terminal.interrupt()
  assert.deepEqual(tab.errors, [])

  await example.interrupt()
  await expectTidy()
  await tab.expectStatus('Reconnecting…')
})

void test('Ctrl-C during the build leaves nothing behind', async (t) => {
  const [example, expectTidy] = await startExample(t)
  await example.expect(/Building/)
  await example.interrupt()
  await expectTidy()
})

void test('what keeps the command from starting is named', async (t) => {
  const server = await serve(new Map(), 0)
  t.after(() => server.close())
  const taken = String((server.address() as AddressInfo).port)
  for (const [port, PATH, complaint] of [
    [taken, process.env.PATH, `example: port ${taken} of 127.0.0.1 is taken`],
    ['http', process.env.PATH, 'example: --port must be a number'],
    ['0', '', 'example: the member needs Go'],
  ] as const) {
    const { status, stderr } = spawnSync(process.execPath, ['example/start.ts', '--port', port], { cwd: js, env: { ...process.env, PATH }, encoding: 'utf8', timeout: patience })
    assert.ok(stderr.includes(complaint), stderr)
    assert.equal(status, 1)
  }
})
