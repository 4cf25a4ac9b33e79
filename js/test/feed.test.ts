import assert from 'node:assert/strict'
import { test } from 'node:test'
import { generateKeyPair } from '@libp2p/crypto/keys'
import { peerIdFromPrivateKey } from '@libp2p/peer-id'
import { now } from '../src/clock.ts'
import { Position } from '../src/cursor.ts'
import { messageCost } from '../src/wire/batch.ts'
import { drain, newAuthor, newFeed, topic } from './helpers.ts'

const [ann, bob] = [await newAuthor(), await newAuthor()]

await test("the past is read in the order of its publication, but never against a publisher's own", async () => {
  const feed = newFeed(1 << 20, true)
  feed.deliver(ann.source(), await ann.batch(1, ['a1']), 10, 0n, 100)
  feed.deliver(ann.source(), await ann.batch(2, ['a2']), 40, 0n, 100)
  feed.deliver(bob.source(), await bob.batch(1, ['b1']), 30, 0n, 100)
  feed.deliver(bob.source(), await bob.batch(2, ['b2']), 5, 0n, 100)
  assert.deepEqual(drain(feed), [])
  feed.release()
  assert.deepEqual(drain(feed), ['a1', 'b1', 'b2', 'a2'])
})

await test('what overflows is counted for its publisher, and the cursor passes it only with the gap', async () => {
  const feed = newFeed(2 * (messageCost + 2))
  const peer = peerIdFromPrivateKey(await generateKeyPair('Ed25519'))
  const seqs = (): bigint[] => [...Position.decode(topic, feed.cursor()).marks].map(({ seq }) => seq)
  feed.tell({ type: 'neighbor-up', peer })
  feed.deliver(ann.source(), await ann.batch(1, ['a1', '[a2]', 'a3']), now(), 0n, 100)
  feed.tell({ type: 'neighbor-down', peer, reason: 'left' })
  feed.tell({ type: 'caught-up' })
  feed.deliver(ann.source(), await ann.batch(4, ['a4', 'a5']), now(), 0n, 100)
  assert.deepEqual(seqs(), [])
  assert.partialDeepStrictEqual(feed.take(), { reason: 'lagged', count: 3n })
  assert.deepEqual(seqs(), [3n])
  assert.deepEqual(drain(feed), ['caught-up', 'a4', 'a5'])
})

await test('stubs and payloads over the limit make one gap for each run', async () => {
  const feed = newFeed()
  feed.deliver(ann.source(), await ann.batch(1, ['[had]', '[x]', 'too long', 'ok', '[y]']), now(), 1n, 4)
  assert.deepEqual(drain(feed), ['rejected 2', 'ok', 'rejected 1'])
})
