// The chat page in Chromium, seen and used as a person would.
import assert from 'node:assert/strict'
import { existsSync } from 'node:fs'
import { delimiter, join } from 'node:path'

import { type Browser, chromium, type Page } from 'playwright-core'

import { eventually, patience } from './waiting.ts'

export function launchChromium(): Promise<Browser> {
  const name = process.env.CHROMIUM ?? 'chromium'
  const executablePath = [...(process.env.PATH ?? '').split(delimiter).map((folder) => join(folder, name)), name].find(existsSync)
  assert.ok(executablePath, `cannot find ${name}: put chromium on PATH or name it in $CHROMIUM, or use interop/run`)
  // The rule keeps the browser's own services from looking up any host.
  return chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic', '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'] })
}

/** Texts by the whole ID of their speaker, in order. */
export type Said = Record<string, string[]>

export class Tab {
  readonly page: Page
  /** Uncaught exceptions, and what the console shows as an error or a warning. */
  readonly errors: string[] = []

  constructor(page: Page) {
    this.page = page
    page.setDefaultTimeout(patience)
    page.on('pageerror', (error) => this.errors.push(String(error.stack)))
    page.on('console', (message) => {
      if (['error', 'warning'].includes(message.type())) this.errors.push(message.text())
    })
  }

  async id(): Promise<string> {
    return String(await this.page.locator('#me code').textContent())
  }

  async say(text: string): Promise<void> {
    const field = this.page.getByRole('textbox', { name: 'Message' })
    await field.fill(text)
    await field.press('Enter')
  }

  async said(): Promise<Said> {
    const me = await this.id()
    const rows = await this.page.locator('.message').evaluateAll((all) => all.map((row) => ({
      from: row.querySelector('code')?.textContent,
      text: row.querySelector('.text')?.textContent ?? '',
    })))
    const said: Said = {}
    for (const { from = me, text } of rows) (said[from] ??= []).push(text)
    return said
  }

  texts(selector: string): Promise<string[]> {
    return this.page.locator(selector).allTextContents()
  }

  async expectTexts(selector: string, want: string[]): Promise<void> {
    await eventually(async () => { assert.deepEqual(await this.texts(selector), want) })
  }

  async expectStatus(want: string): Promise<void> {
    await this.expectTexts('[role=status]', [want])
  }

  async expectProblem(want: RegExp): Promise<void> {
    await eventually(async () => { assert.match(await this.page.locator('[role=alert]').innerText(), want) })
  }

  /** Waits until the page shows exactly this, with its own lines confirmed. There must be no gap. */
  async expectSaid(want: Said): Promise<void> {
    await eventually(async () => { assert.deepEqual(await this.said(), want) })
    await this.expectTexts('.own:not([data-delivery=confirmed])', [])
    assert.deepEqual(await this.texts('.notice'), [])
  }

  async expectNoSidewaysScrolling(): Promise<void> {
    const tooWide = await this.page.locator('html, body, body > *, li').evaluateAll((all) => all
      .filter((box) => box.scrollWidth > box.clientWidth || box.getBoundingClientRect().right > innerWidth)
      .map((box) => box.outerHTML.slice(0, 200)))
    assert.deepEqual(tooWide, [])
  }
}
