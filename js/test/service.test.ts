import assert from 'node:assert/strict'
import { Readable } from 'node:stream'
import { test, type TestContext } from 'node:test'
import { setImmediate, setTimeout } from 'node:timers/promises'
import { generateKeyPair } from '@libp2p/crypto/keys'
import type { Libp2p } from '@libp2p/interface'
import { peerIdFromPrivateKey } from '@libp2p/peer-id'
import { PeerRecord, RecordEnvelope } from '@libp2p/peer-record'
import { multiaddr, type Multiaddr } from '@multiformats/multiaddr'
import { createLibp2p } from 'libp2p'
import { Contacts } from '../src/contacts.ts'
import { gossip, type Gossip } from '../src/index.ts'
import type { GossipComponents } from '../src/service.ts'
import { openRecord } from '../src/wire/records.ts'

/** It has no transport, so it can reach nobody. */
async function newNode(t: TestContext): Promise<Libp2p<{ gossip: Gossip }>> {
  const node = await createLibp2p({ services: { gossip: gossip({ peerTimeout: 100, maxMessageSize: 10 }) } })
  t.after(() => node.stop())
  return node
}

await test('bad arguments are refused with their cause, and leave nothing joined', async (t) => {
  const service = (await newNode(t)).services.gossip
  assert.throws(() => service.join(''), /1 to 255 bytes/)
  assert.throws(() => service.join('\ud800'), /well-formed/)
  assert.throws(() => service.join('a', { secret: new Uint8Array(15) }), /at least 16/)
  assert.throws(() => service.join('a', { replay: -1 }), /replay/)
  assert.throws(() => service.join('a', { resume: Uint8Array.of(1) }), { name: 'CursorError' })
  assert.throws(() => service.join('a', { bootstrap: [multiaddr('/ip4/127.0.0.1/tcp/1/ws')] }), /does not end in \/p2p/)
  assert.throws(() => service.join('a', { bootstrap: ['/ip4/127.0.0.1' as unknown as Multiaddr] }), /must be a Multiaddr/)
  const topic = service.join('a')
  assert.throws(() => service.join('a'), /joined already/)
  await assert.rejects(topic.publish(new Uint8Array(11)), /11 bytes, and maxMessageSize is 10/)
  await assert.rejects(topic.publish('text' as unknown as Uint8Array), /TextEncoder/)
  await assert.rejects(topic.waitNeighbors(9), RangeError)
  await assert.rejects(createLibp2p({ services: { gossip: gossip({ peerTimeout: NaN }) } }), /peerTimeout/)
})

await test('a signal ends each wait, and loses no event', async (t) => {
  const topic = (await newNode(t)).services.gossip.join('a')
  const aborted = async (wait: (signal: AbortSignal) => Promise<unknown>, want: object): Promise<void> => {
    const controller = new AbortController()
    const waiting = wait(controller.signal)
    controller.abort()
    await assert.rejects(waiting, want)
  }
  await aborted((signal) => topic.events({ signal }).next(), { name: 'AbortError' })
  await aborted((signal) => topic.waitNeighbors(1, { signal }), { name: 'AbortError', message: /give bootstrap addresses/ })
  const data = Uint8Array.of(1)
  await topic.publish(data)
  data[0] = 2
  assert.partialDeepStrictEqual((await topic.events().next()).value, { seq: 1n, data: Uint8Array.of(1) })
  await aborted((signal) => topic.flush({ signal }), { name: 'UndeliveredError', count: 1 })
  await aborted((signal) => topic.leave({ signal }), { name: 'UndeliveredError', count: 1 })
  await assert.rejects(topic.publish(data), { name: 'ClosedError' })
})

await test('a reader that is closed while it waits takes no event with it', async (t) => {
  const topic = (await newNode(t)).services.gossip.join('a')
  const stream = Readable.from(topic).resume()
  await setImmediate()
  stream.destroy()
  await topic.publish(Uint8Array.of(1))
  await topic.publish(Uint8Array.of(2))
  assert.partialDeepStrictEqual((await topic.events().next()).value, { seq: 1n })
})

await test("a browser's failed dial is told in words", async (t) => {
  const node = await newNode(t)
  const { connectionManager } = (node as unknown as { components: GossipComponents }).components
  // eslint-disable-next-line @typescript-eslint/prefer-promise-reject-errors -- as a browser's WebSocket transport does
  const dial = t.mock.method(connectionManager, 'openConnection', () => Promise.reject(new Event('error')))
  const member = peerIdFromPrivateKey(await generateKeyPair('Ed25519'))
  const topic = node.services.gossip.join('a', { bootstrap: [multiaddr(`/ip4/127.0.0.1/tcp/1/ws/p2p/${member.toString()}`)] })
  while (dial.mock.callCount() === 0) {
    await setImmediate()
  }
  await assert.rejects(topic.waitNeighbors(1, { signal: AbortSignal.abort() }), /: the connection failed$/)
})

await test('stopping ends the readers and the waits, leaves no timer or handler, and allows a new start', async (t) => {
  const node = await newNode(t)
  const topic = node.services.gossip.join('a')
  const waits = Promise.all([topic.events().next(), assert.rejects(topic.waitNeighbors(1), { name: 'ClosedError' })])
  await node.stop()
  await waits
  assert.deepEqual(node.getProtocols(), [])
  await setImmediate()
  await setTimeout(2) // libp2p's own queues settle on timers of 1 ms.
  assert(!process.getActiveResourcesInfo().includes('Timeout'))
  assert.throws(() => node.services.gossip.join('a'), { name: 'ClosedError' })
  await node.start()
  await node.services.gossip.join('a').leave()
})

await test('a contact needs its own signature, and an address that the host can dial', async () => {
  const [key, other] = [await generateKeyPair('Ed25519'), await generateKeyPair('Ed25519')]
  const peerId = peerIdFromPrivateKey(key)
  const recordOf = async (signer: typeof key, ...addresses: string[]): ReturnType<typeof openRecord> =>
    openRecord((await RecordEnvelope.seal(new PeerRecord({ peerId, multiaddrs: addresses.map((a) => multiaddr(a)) }), signer)).marshal())
  const tcp = '/ip4/127.0.0.1/tcp/1'
  assert.equal(await recordOf(other, tcp), undefined)

  const contacts = new Contacts(peerIdFromPrivateKey(other), (address) => address.toString().includes('/ws'))
  contacts.learn((await recordOf(key, tcp)) ?? assert.fail())
  assert.deepEqual(contacts.all(), [])
  contacts.learn((await recordOf(key, tcp, `${tcp}/ws`)) ?? assert.fail())
  assert.deepEqual(contacts.find(peerId)?.addresses.map(String), [`${tcp}/ws/p2p/${peerId.toString()}`])
})
