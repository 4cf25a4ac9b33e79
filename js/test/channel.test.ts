// One stream against a scripted peer.
import assert from 'node:assert/strict'
import { PassThrough } from 'node:stream'
import { test, type TestContext } from 'node:test'
import { setImmediate } from 'node:timers/promises'
import type { PeerId, Stream } from '@libp2p/interface'
import type { Uint8ArrayList } from 'uint8arraylist'
import { concat } from '../src/wire/bytes.ts'
import { Channel, type ChannelHandler } from '../src/wire/channel.ts'
import { encodeFrame, FrameReader } from '../src/wire/frames.ts'
import { topic } from './helpers.ts'

const timeout = 10_000
const ask = encodeFrame({ name: { topic }, kind: { case: 'ask', value: {} }, body: new Uint8Array(1000) })

interface Peer {
  channel: Channel
  /** The figure of each Progress that it has been sent. */
  reports: number[]
  say: (...bytes: Uint8Array[]) => Promise<void>
}

/** Returns a peer whose Hello has passed, and who owes nothing. */
async function open(t: TestContext, onFrame: ChannelHandler['onFrame'] = () => Promise.resolve()): Promise<Peer> {
  t.mock.timers.enable({ apis: ['setTimeout'] })
  const chunks = new PassThrough({ objectMode: true })
  const reader = new FrameReader(0)
  const reports: number[] = []
  let read = 0
  const nothing = (): undefined => undefined
  const stream = Object.assign(new EventTarget(), {
    [Symbol.asyncIterator]: () => chunks[Symbol.asyncIterator](),
    abort: nothing,
    writeBufferLength: 0,
    send(bytes: Uint8ArrayList) {
      read += bytes.length
      reports.push(...[...reader.read(bytes)].flatMap(({ kind }) => (kind.case === 'progress' ? [Number(kind.value.bytes)] : [])))
    },
  })
  const greeting = { instance: 1n, counter: 0n, timeout, maxMessageSize: 1000 }
  const channel = new Channel(stream as unknown as Stream, {} as PeerId, greeting, { onHello: nothing, onFrame, onRoom: nothing, onEnd: nothing })
  const say = async (...bytes: Uint8Array[]): Promise<void> => {
    chunks.write(concat(...bytes))
    await setImmediate()
  }
  channel.sendHello()
  await say(encodeFrame({ kind: { case: 'hello', value: {} } }), encodeFrame({ kind: { case: 'progress', value: { bytes: BigInt(read) } } }))
  return { channel, reports, say }
}

await test('an idle stream stays, and one that stops inside a frame is stalled', async (t) => {
  const { channel, say } = await open(t)
  t.mock.timers.tick(2 * timeout)
  assert(channel.isOpen)
  await say(ask.subarray(0, 10))
  t.mock.timers.tick(timeout)
  assert(channel.isOver)
  assert.equal((await channel.ended)?.name, 'StalledError')
})

await test('frames that wait take no more memory than their bytes', async (t) => {
  const { say } = await open(t, () => new Promise(() => undefined))
  const before = process.memoryUsage().heapUsed
  await say(ask, new Uint8Array(1 << 20)) // Each zero is a frame of no kind.
  const grown = process.memoryUsage().heapUsed - before
  assert(grown < 16 << 20, `1 MiB of frames takes ${grown >> 20} MiB`)
})

await test('a long run of frames is reported while it is worked off', async (t) => {
  let handled = 0
  const { reports, say } = await open(t, () => (++handled < 100 ? Promise.resolve() : new Promise(() => undefined)))
  await say(...Array.from({ length: 200 }, () => ask))
  const reported = reports.at(-1) ?? 0
  assert(reported > 50 * ask.length && reported < 101 * ask.length, `${reported} bytes are reported after 100 frames`)
})
