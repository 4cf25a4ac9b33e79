// A session against scripted members, on stopped clocks.
import assert from 'node:assert/strict'
import { mock, test, type TestContext } from 'node:test'
import { create } from '@bufbuild/protobuf'
import { generateKeyPair } from '@libp2p/crypto/keys'
import { peerIdFromPrivateKey } from '@libp2p/peer-id'
import { multiaddr } from '@multiformats/multiaddr'
import { FrameSchema, Role, type Frame } from '../gen/gossip_pb.js'
import { now, toNanos } from '../src/clock.ts'
import { Session } from '../src/session.ts'
import { encodeBody, type Batch } from '../src/wire/batch.ts'
import type { Channel } from '../src/wire/channel.ts'
import type { Channels } from '../src/wire/channels.ts'
import { encodeFrame, FrameReader, type FrameInit, type Kind } from '../src/wire/frames.ts'
import { Names, type SourceId } from '../src/wire/names.ts'
import { drain, newAuthor, stopClocks, topic } from './helpers.ts'

const timeout = 10_000
const hour = 3_600_000
const ann = await newAuthor()

class Member {
  readonly heard: Frame[] = []
  readonly channel: Channel
  readonly #session: Session
  #pings = 0

  constructor(session: Session, peer: Channel['peer']) {
    const send = (frame: FrameInit): void => void this.heard.push(create(FrameSchema, frame))
    const hello = { record: new Uint8Array(), maxMessageSize: 1000n }
    this.channel = { peer, hello, send, isOpen: true, speaks: () => true, hasRoom: () => true } as unknown as Channel
    this.#session = session
  }

  async say(kind: Kind, source?: SourceId, body?: Uint8Array): Promise<void> {
    const name = { topic, publisher: source?.publisher, epoch: source?.epoch }
    for (const frame of new FrameReader(0).read(encodeFrame({ name, kind, body }))) {
      await this.#session.onFrame(this.channel, frame)
    }
  }

  have(watermark: bigint, source = ann.source()): Promise<void> {
    return this.say({ case: 'have', value: { low: 1n, watermark } }, source)
  }

  send({ header, entries }: Batch, fields: Extract<Kind, { case: 'data' }>['value'] = {}, source = ann.source()): Promise<void> {
    return this.say({ case: 'data', value: { ...fields, header } }, source, encodeBody(entries, 1000n))
  }

  /** Answers the pings that it has yet to. */
  async pong(): Promise<void> {
    const links = this.heard.flatMap(({ kind }) => (kind.case === 'accept' && kind.value.link !== 1n ? [kind.value.link] : []))
    for (const link of links.slice(this.#pings)) {
      this.#pings++
      await this.say({ case: 'disconnect', value: { link } })
    }
  }

  get grafts(): bigint[] {
    return this.heard.flatMap(({ kind }) => (kind.case === 'graft' ? [kind.value.watermark] : []))
  }
}

class Script {
  readonly session: Session
  readonly dial = mock.fn(() => new Promise(() => undefined))
  readonly #members = new Set<Member>()
  readonly #t: TestContext
  readonly sleep: (milliseconds: number) => void

  constructor(t: TestContext, key: Awaited<ReturnType<typeof generateKeyPair>>) {
    this.#t = t
    this.sleep = stopClocks(t)
    t.mock.timers.enable({ apis: ['setTimeout'] })
    const channels = { release: () => undefined, open: this.dial } as unknown as Channels
    const node = { self: peerIdFromPrivateKey(key), key, timeout, maxMessageSize: 1000, channels, canDial: () => true }
    this.session = new Session(node, { name: 'news', names: new Names('news'), replay: 0, bufferSize: 1 << 20 })
  }

  /** Links a member that joined so long ago. */
  async link(age = hour): Promise<Member> {
    const member = new Member(this.session, peerIdFromPrivateKey(await generateKeyPair('Ed25519')))
    this.#members.add(member)
    await member.say({ case: 'request', value: { link: 1n, role: Role.MEMBER } })
    await member.say({ case: 'ask', value: {} })
    await member.say({ case: 'answer', value: { age: toNanos(age), clock: toNanos(Date.now()) } })
    await member.pong()
    return member
  }

  silence(member: Member): void {
    this.#members.delete(member)
  }

  crash(member: Member): void {
    this.silence(member)
    this.session.onStreamEnd(member.channel, new Error('crashed'))
  }

  /** Lets time pass with the members answering. */
  async pass(milliseconds: number): Promise<void> {
    for (const end = now() + milliseconds; now() < end; ) {
      this.sleep(1001)
      this.#t.mock.timers.tick(1001)
      for (const member of this.#members) {
        await member.pong()
      }
    }
  }

  expect(...told: string[]): void {
    assert.deepEqual(drain(this.session.feed).filter((event) => !event.startsWith('neighbor')), told)
  }
}

async function script(name: string, play: (s: Script) => Promise<void>): Promise<void> {
  await test(name, async (t) => play(new Script(t, await generateKeyPair('Ed25519'))))
}

await script('what one member has stripped or let go is taken from another', async (s) => {
  const [a, b] = [await s.link(), await s.link()]
  await a.have(4n)
  await b.have(4n)
  assert.deepEqual([a.grafts, b.grafts], [[0n], []])
  await a.send(await ann.batch(1, ['one', '[two]']))
  await a.send(await ann.batch(4, ['four']), { skipped: true })
  s.expect()
  await b.send(await ann.batch(1, ['[one]', 'two']))
  await b.send(await ann.batch(3, ['three']))
  s.expect('one', 'two', 'three', 'four')
  assert.deepEqual(b.grafts, [0n])
})

await script('a feeder that falls silent is passed over', async (s) => {
  const [a, b] = [await s.link(), await s.link()]
  await a.send(await ann.batch(1, ['one']))
  await b.have(2n)
  assert.deepEqual(b.grafts, [])
  await s.pass(2000)
  assert.deepEqual(b.grafts, [1n])
})

await script('a forged batch is a violation, and is not delivered', async (s) => {
  const [real, other] = [await ann.batch(1, ['one']), await ann.batch(1, ['two'])]
  await assert.rejects((await s.link()).send({ header: real.header, entries: other.entries }), { name: 'Violation' })
  s.expect()
})

await script('messages that no member can date are an uncertain gap', async (s) => {
  await s.pass(5000)
  const a = await s.link(1000)
  await a.have(8n)
  await a.send(await ann.batch(8, ['eight']), { skipped: true, start: 8n, doubt: 5n, priorAge: toNanos(2000) })
  s.expect('uncertain 5', 'eight')
})

await script('what a member named before it crashed is not forgotten', async (s) => {
  const [a] = [await s.link(), await s.link()]
  await a.have(3n)
  s.crash(a)
  await s.pass(5 * timeout)
  s.expect()
  await s.pass(2 * timeout)
  s.expect('uncertain 0')
})

await script('a notice that nobody makes good or clears is an uncertain gap', async (s) => {
  const [a, b] = [await s.link(), await s.link()]
  await s.pass(5000)
  await a.say({ case: 'notice', value: { seq: 1n } }, ann.source(1n))
  await b.say({ case: 'notice', value: { seq: 1n, early: true } }, ann.source(1n))
  await a.say({ case: 'notice', value: { seq: 1n, age: toNanos(hour) } }, ann.source(2n))
  await s.pass(7 * timeout)
  s.expect()
  await a.say({ case: 'notice', value: { seq: 1n } }, ann.source(3n))
  await s.pass(7 * timeout)
  s.expect('uncertain 0')
})

await script('a publisher that has restarted is heard out in its earlier epoch first', async (s) => {
  const a = await s.link()
  await a.have(1n, ann.source(1n))
  await a.send(await ann.batch(1, ['later'], 2n), {}, ann.source(2n))
  await a.send(await ann.batch(1, ['earlier'], 1n), {}, ann.source(1n))
  await s.pass(1000)
  s.expect('earlier', 'later')
})

for (const [age, told] of [[2 * hour, []], [hour / 2, ['uncertain 0']]] as const) {
  await script(`after an hour's sleep, a member of ${age / hour} hours leaves ${told.length} doubts`, async (s) => {
    const a = await s.link()
    await s.pass(1000)
    s.sleep(hour)
    await a.send(await ann.batch(1, ['from the socket']))
    s.crash(a)
    await s.link(age)
    await s.pass(3000)
    s.expect('from the socket', ...told)
  })
}

await script('a sleep is no reason to give up on a message', async (s) => {
  const a = await s.link()
  await a.send(await ann.batch(1, ['one']))
  await a.say({ case: 'scout', value: { header: (await ann.batch(2, ['two'])).header } }, ann.source())
  s.sleep(hour)
  await s.pass(1)
  await a.send(await ann.batch(2, ['two']))
  s.expect('one', 'two')
})

await script("a leaving member's word counts only once another keeps the message", async (s) => {
  const [a] = [await s.link(), await s.link()]
  const { outbox, publisher, waiters } = s.session
  await publisher.publish(Uint8Array.of(1))
  await waiters.until(() => outbox.published === 1n)
  await a.say({ case: 'ask', value: { leaving: true } })
  await a.say({ case: 'confirm', value: { watermark: 1n } }, outbox.source)
  assert.equal(outbox.settled, 0n)
  await a.say({ case: 'confirm', value: { watermark: 1n, kept: true } }, outbox.source)
  assert.deepEqual([outbox.settled, outbox.refused], [1n, 0])
})

await script('no member is asked for a link while those that leave hold every place', async (s) => {
  const leavers = [await s.link(), await s.link(), await s.link()] as const
  for (const member of leavers) {
    await member.say({ case: 'ask', value: { leaving: true } })
  }
  const other = peerIdFromPrivateKey(await generateKeyPair('Ed25519'))
  s.session.membership.contacts.add([multiaddr(`/ip4/127.0.0.1/tcp/1/p2p/${other.toString()}`)])
  await s.pass(2000)
  assert.equal(s.dial.mock.callCount(), 0)
  s.crash(leavers[0])
  await s.pass(2000)
  assert.equal(s.dial.mock.callCount(), 1)
})

await script('a member that reads a ping and never answers is dropped, but not while it reads what precedes that', async (s) => {
  const a = await s.link()
  s.silence(a)
  for (let bytesReported = 1; bytesReported < 60; bytesReported++) {
    Object.assign(a.channel, { bytesWritten: 59, bytesReported })
    await s.pass(1000)
  }
  assert.equal(s.session.membership.links.length, 1)
  Object.assign(a.channel, { bytesReported: 60 })
  await s.pass(4 * timeout)
  assert.equal(s.session.membership.links.length, 0)
})
