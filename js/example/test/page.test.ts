import assert from 'node:assert/strict'
import { mkdtemp, rm } from 'node:fs/promises'
import type { AddressInfo } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { after, test } from 'node:test'

import { buildCommand } from '../member.ts'
import { bundlePage, serve } from '../site.ts'
import { anyTCPPort, anyWebSocketPort, idOf, Room } from './room.ts'
import { launchChromium, Tab } from './tab.ts'
import { eventually } from './waiting.ts'

const browser = await launchChromium()
const folder = await mkdtemp(join(tmpdir(), 'gossip-page-'))
const program = await buildCommand(folder)
const files = (await bundlePage()).set('/peers.txt', '\r\n').set('/elsewhere.html', '<!doctype html><link rel="icon" href="data:,">')
const server = await serve(files, 0)
const site = `http://127.0.0.1:${(server.address() as AddressInfo).port}/`
after(async () => {
  await browser.close()
  server.close()
  await rm(folder, { recursive: true })
})

function inRoom(name: string, body: (room: Room) => Promise<void>): void {
  void test(name, async (t) => {
    const phone = await browser.newContext({ viewport: { width: 360, height: 640 } })
    await new Room(phone, site, program).run(t, body)
  })
}

/** Returns the address of a member that does not run yet, and the arguments of startReader that give it that address. */
async function reserveMember(room: Room): Promise<[address: string, start: [string, ...string[]]]> {
  const key = ['--key', join(folder, `${crypto.randomUUID()}.key`)]
  const [reader, address] = await room.startReader(anyWebSocketPort, ...key)
  await room.kill(reader)
  return [address, [address.replace(/\/p2p\/.*/, ''), ...key]]
}

/** Changes what a tab has saved, while its page is away and cannot save over it. */
async function reloadWith({ page }: Tab, change: (saved: string) => string): Promise<void> {
  const url = page.url()
  await page.goto(`${site}elsewhere.html`)
  const saved = await page.evaluate(() => sessionStorage.getItem('gossip-chat:lobby'))
  assert.ok(saved)
  await page.evaluate((changed) => { sessionStorage.setItem('gossip-chat:lobby', changed) }, change(saved))
  await page.goto(url)
}

inRoom('two pages and Go hear each other, and see who spoke', async (room) => {
  const [member, address] = await room.startReader(anyWebSocketPort)
  const [ann, bob, go] = [await room.openConnected(address), await room.openConnected(address), room.startSpeaker(address)]
  await room.round(ann, bob, go)
  await room.round(ann, bob, go)
  await room.expectAllHaveAll(ann, bob, member)
  assert.equal(Object.keys(room.said).length, 3)

  const id = await ann.id()
  const log = bob.page.getByRole('log')
  assert.equal(await log.getByText(id).first().isVisible(), false)
  await log.getByText(id.slice(-8), { exact: true }).first().click()
  assert.equal(await log.getByText(id).first().isVisible(), true)
  await bob.expectNoSidewaysScrolling()

  const newcomer = await room.openConnected(address)
  await room.expectAllHaveAll(newcomer)
})

inRoom('the only member of the pages is killed, and one that starts later takes over', async (room) => {
  const [standbyAddress, standby] = await reserveMember(room)
  const [doomed, address] = await room.startReader(anyWebSocketPort)
  const [inland, inlandAddress] = await room.startReader(anyTCPPort, '--peer', address)
  await inland.expectEvent('neighbor_up', idOf(address))
  const [ann, bob] = [await room.openConnected(address, standbyAddress), await room.openConnected(address, standbyAddress)]
  const speakers = [ann, bob, room.startSpeaker(inlandAddress)]

  await room.talkThrough(speakers, async () => {
    await room.kill(doomed)
    for (const tab of [ann, bob]) await tab.expectStatus('Reconnecting…')
    await ann.page.getByText('Waiting to send').first().waitFor()
    await room.startReader(...standby, '--peer', inlandAddress, '--replay', '2m')
    for (const tab of [ann, bob]) await tab.expectStatus('Connected to 1 member')
  })
  await room.expectAllHaveAll(ann, bob, inland)
})

inRoom('the member in the URL is killed, and one that the pages have learnt of takes over', async (room) => {
  const [doomed, address] = await room.startReader(anyWebSocketPort)
  const [survivor, survivorAddress] = await room.startReader(anyWebSocketPort, '--peer', address)
  await doomed.expectEvent('neighbor_up', idOf(survivorAddress))
  const [ann, bob] = [await room.open(room.url(address)), await room.open(room.url(address))]
  for (const tab of [ann, bob]) await tab.expectStatus('Connected to 2 members')

  await room.talkThrough([ann, bob, room.startSpeaker(survivorAddress)], async () => {
    await room.kill(doomed)
    for (const tab of [ann, bob]) await tab.expectStatus('Connected to 1 member')
  })
  await room.expectAllHaveAll(ann, bob, survivor)
})

inRoom('a page that is reloaded while messages flow resumes under its key', async (room) => {
  const [member, address] = await room.startReader(anyWebSocketPort)
  const [ann, bob, go] = [await room.openConnected(address), await room.openConnected(address), room.startSpeaker(address)]
  const id = await ann.id()
  for (let reloads = 0; reloads < 3; reloads++) {
    await room.round(ann)
    await room.expectAllHaveAll(ann)
    await room.talkThrough([bob, go], async () => {
      await ann.page.reload()
      await ann.expectStatus('Connected to 1 member')
    })
  }
  await room.round(ann)
  await room.expectAllHaveAll(ann, bob, member)
  assert.equal(await ann.id(), id)
})

inRoom('after a reload, waiting lines go out once, and the one in doubt is left to its author', async (room) => {
  const [member, address] = await room.startReader(anyWebSocketPort)
  const ann = await room.openConnected(address)
  const id = await ann.id()
  member.member.process.kill('SIGSTOP')
  for (const text of ['in doubt', 'second', 'third']) await ann.say(text)
  await ann.expectTexts('.delivery', ['Sending…', 'Waiting to send', 'Waiting to send'])
  await ann.page.reload()
  await ann.expectTexts('.delivery', ['May not have arrived', 'Waiting to send', 'Waiting to send'])
  await ann.expectStatus('Connecting…')
  member.member.process.kill('SIGCONT')

  await ann.expectTexts('.delivery', ['May not have arrived', '✓ Confirmed', '✓ Confirmed'])
  await eventually(() => { assert.match(String(member.said()[id]), /^(in doubt,)?second,third$/) })
  assert.deepEqual(await ann.said(), { [id]: ['in doubt', 'second', 'third'] })
  await ann.page.getByRole('button', { name: 'Write it again' }).click()
  assert.equal(await ann.page.getByRole('textbox').inputValue(), 'in doubt')
})

inRoom('a tab that was frozen until its member dropped it catches up', async (room) => {
  const [member, address] = await room.startReader(anyWebSocketPort)
  const [ann, go] = [await room.openConnected(address), room.startSpeaker(address)]
  const id = await ann.id()
  // Chromium does not freeze a page that Playwright drives. A paused one likewise runs no timer and reads no socket.
  const devtools = await ann.page.context().newCDPSession(ann.page)
  await devtools.send('Debugger.enable')
  await room.talkThrough([go], async () => {
    await devtools.send('Debugger.pause')
    await room.round(go) // which the page then owes an answer to
    await member.expectEvent('neighbor_down', id)
    await room.round(go)
    await room.expectAllHaveAll(member)
    await devtools.send('Debugger.resume')
  })
  await room.round(ann)
  await room.expectAllHaveAll(ann, member)
})

inRoom('whatever peers send stays text, inside its bubble', async (room) => {
  const [member, address] = await room.startReader(anyWebSocketPort)
  const [ann, bob, go] = [await room.openConnected(address), await room.openConnected(address), room.startSpeaker(address)]
  const texts = [
    '<img src=x onerror="document.title=1"><script>document.title=1</script><b>&amp;</b>',
    'w'.repeat(4096),
    `a${' '.repeat(300)}b`,
    '\u202eesrever ni',
    'שלום, 世界 👋',
    `e${'\u0301'.repeat(200)}`,
  ]
  for (const text of texts) await Promise.all([bob.say(text), go.say(text)])
  const said = { [await bob.id()]: texts, [await go.id()]: texts }
  await member.expectSaid(said)
  go.write(Buffer.from('\xff\x1b[2J\x00\n\n', 'latin1'))
  said[await go.id()] = [...texts, '\ufffd\ufffd[2J\ufffd', '']

  await ann.page.reload() // so that it has been through the storage too
  for (const tab of [ann, bob]) {
    await tab.expectSaid(said)
    assert.equal(await tab.page.locator('.text *').count(), 0)
    await tab.expectNoSidewaysScrolling()
  }
})

inRoom('a message that is too long is refused by its page, and is a gap on others', async (room) => {
  const [, address] = await room.startReader(anyWebSocketPort)
  const [ann, go] = [await room.openConnected(address), room.startSpeaker(address)]
  for (const text of ['before', 'x'.repeat(4097), 'after']) await go.say(text)
  const transcript = ['before', `Missed 1 message from ${(await go.id()).slice(-8)}: too long for this page, or refused by a member.`, 'after']
  await ann.expectTexts('.text, .notice', transcript)

  await ann.say('é'.repeat(2049))
  const field = await ann.page.getByRole('textbox').evaluate((input: HTMLInputElement) => [input.value.length, input.validationMessage])
  assert.deepEqual(field, [2049, 'This message has 4098 bytes, and the limit is 4096.'])
  await ann.say('   ')
  await ann.say('shorter')
  await ann.expectTexts('.text, .notice', [...transcript, 'shorter'])
})

inRoom('a page that comes back to a member who has forgotten the time between shows a gap', async (room) => {
  const [laterAddress, later] = await reserveMember(room)
  const [first, address] = await room.startReader(anyWebSocketPort)
  const [ann, bob] = [await room.openConnected(address), await room.openConnected(address)]
  await room.round(bob)
  await room.expectAllHaveAll(ann)
  await ann.page.goto('about:blank')
  await room.round(bob)
  await room.expectAllHaveAll(first)
  await bob.page.close()
  await room.kill(first)

  await room.startReader(...later)
  await ann.page.goto(room.url(laterAddress))
  await ann.expectTexts('.text, .notice', ['line 1', 'Messages may be missing here: no member remembers that far back.'])
})

inRoom('the transcript keeps the last 500 lines, and shows the last', async (room) => {
  const [, address] = await room.startReader(anyWebSocketPort)
  const [ann, go] = [await room.openConnected(address), room.startSpeaker(address)]
  // Quotes are the longest in JSON, so this is the most that a page ever saves.
  const lines = Array.from({ length: 520 }, (_, i) => String(i).padEnd(4096, '"'))
  await go.say(lines.join('\n'))
  await ann.expectSaid({ [await go.id()]: lines.slice(-500) })
  const id = await ann.id()
  await ann.page.reload()
  await ann.expectSaid({ [await go.id()]: lines.slice(-500) })
  assert.equal(await ann.id(), id)
  const last = await ann.page.locator('.message').last().evaluate((row) => row.getBoundingClientRect().bottom)
  assert.ok(last > 0 && last < 640, `the last line ends at ${last}`)
})

inRoom('a damaged session is reported, and the chat goes on', async (room) => {
  const [member, address] = await room.startReader(anyWebSocketPort)
  const ann = await room.openConnected(address)
  await room.round(ann)
  await room.expectAllHaveAll(ann, member)

  await reloadWith(ann, (saved) => saved.replace(/"cursor":"[^"]*"/, '"cursor":"mAAAA"'))
  await ann.expectTexts('.text, .notice', ['line 1', 'The saved position was unusable, so messages may be missing here.'])
  for (const damage of [(saved: string) => saved.slice(0, -1), (saved: string) => saved.replace(/"time":\d+/, '"time":1e99')]) {
    await reloadWith(ann, damage)
    await ann.expectTexts('.notice, .text', ['What this tab had saved cannot be read, so it starts afresh with a new key.', 'line 1'])
  }
  await ann.say('still here')
  await ann.expectTexts('.delivery', ['✓ Confirmed'])
})

inRoom('a tab that cannot save says so, and still chats', async (room) => {
  const [member, address] = await room.startReader(anyWebSocketPort)
  const ann = await room.openConnected(address)
  await ann.page.evaluate(() => {
    sessionStorage.clear()
    for (let size = 1 << 23; size >= 1; size /= 2) {
      try {
        sessionStorage.setItem(String(size), 'x'.repeat(size))
      } catch {
        // A smaller one may fit.
      }
    }
  })
  await room.round(ann)
  await room.expectAllHaveAll(ann, member)
  await ann.expectProblem(/^A reload will start afresh, since this tab cannot save: .*quota/)
})

inRoom('a duplicated tab is another speaker', async (room) => {
  const [member, address] = await room.startReader(anyWebSocketPort)
  const ann = await room.openConnected(address)
  await room.round(ann)
  await room.expectAllHaveAll(ann)
  // This copies the storage, as the browser's "Duplicate tab" does.
  const [popup] = await Promise.all([ann.page.waitForEvent('popup'), ann.page.evaluate(() => void open(location.href))])
  const copy = new Tab(popup)
  assert.notEqual(await copy.id(), await ann.id())
  await room.round(ann, copy)
  await room.expectAllHaveAll(ann, copy, member)
})

inRoom('a URL that cannot work is explained, and an untidy one works', async (room) => {
  const [absent] = await reserveMember(room)
  const [, address] = await room.startReader(anyWebSocketPort)
  const tab = await room.open(room.url(absent))
  await tab.expectProblem(/^No member has let this page in yet/)
  await tab.expectStatus('Connecting…')

  for (const [url, problem] of [
    [site, /^There is no member to join through/],
    [room.url('<b>nonsense</b>'), /^Cannot use the address "<b>nonsense<\/b>": /],
    [room.url(address.replace(/\/p2p.*/, '')), /must end in \/p2p\/ID$/],
    [room.url(address.slice(0, -1)), /is no peer ID$/],
    [room.url(address.replace('/ws', '')), /needs one with \/ws or \/wss$/],
    [`${room.url(address)}&topic=${'t'.repeat(256)}`, /255/],
  ] as const) {
    await tab.page.goto(url)
    await tab.expectProblem(problem)
    await tab.expectStatus('Not connected')
    await tab.expectNoSidewaysScrolling()
  }

  await tab.page.goto(`${room.url(` ${address},\r\n`)}&topic=+lobby+`)
  await tab.expectStatus('Connected to 1 member')
})
