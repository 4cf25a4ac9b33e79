import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { test } from 'node:test'
import { equals, fromJson, type JsonObject } from '@bufbuild/protobuf'
import { privateKeyFromProtobuf } from '@libp2p/crypto/keys'
import { peerIdFromString } from '@libp2p/peer-id'
import { base58btc } from 'multiformats/bases/base58'
import { FrameSchema } from '../gen/gossip_pb.js'
import { encodeBody, entryOf, headerOf, sign, signedBytes, verify, type Batch } from '../src/wire/batch.ts'
import { encodeFrame, FrameReader, Violation, type NamedFrame } from '../src/wire/frames.ts'
import { Names, sourceId } from '../src/wire/names.ts'

type BatchText = 'name' | 'privateKey' | 'publisher' | 'topic' | 'epoch' | 'first' | 'time'
type BatchBytes = 'body' | 'bodyWithFirstAsStub' | 'root' | 'signedBytes' | 'signature'

const vectors = JSON.parse(readFileSync(new URL('../../pb/testdata/vectors.json', import.meta.url), 'utf8')) as {
  batches: (Record<BatchText | BatchBytes, string> & { direct: boolean; payloads: string[] })[]
  stream: { bytes: string; topic: string; fields: JsonObject }[]
  violations: { name: string; bytes: string }[]
}
assert(vectors.batches.length > 0 && vectors.stream.length > 0 && vectors.violations.length > 0)

const fromHex = (text: string): Uint8Array => Buffer.from(text, 'hex')
const toHex = (bytes: Uint8Array): string => Buffer.from(bytes).toString('hex')

function decodeOne(bytes: Uint8Array): NamedFrame {
  const [frame] = new FrameReader(1 << 20).read(bytes)
  assert(frame)
  return frame
}

async function verified(frame: NamedFrame): Promise<Batch> {
  const header = headerOf(frame)
  const batch = header && (await verify(frame.name.topic, frame, header))
  assert(batch)
  return batch
}

for (const vector of vectors.batches) {
  const key = privateKeyFromProtobuf(fromHex(vector.privateKey))
  const publisher = key.publicKey.toMultihash().bytes
  const name = { topic: Buffer.from(vector.topic), publisher, epoch: BigInt(vector.epoch) }
  const fields = { first: BigInt(vector.first), time: BigInt(vector.time), direct: vector.direct }
  const entries = vector.payloads.map((payload) => entryOf(fromHex(payload)))

  await test(`we sign the same bytes: ${vector.name}`, async () => {
    const { header } = await sign(key, name.topic, sourceId(publisher, name.epoch), fields, entries)
    assert.equal(base58btc.baseEncode(publisher), vector.publisher)
    assert.equal(toHex(header.root), vector.root)
    assert.equal(toHex(signedBytes(name.topic, name, header)), vector.signedBytes)
    assert.equal(toHex(header.signature), vector.signature)
    assert.equal(toHex(encodeBody(entries, 1024n)), vector.body)
    const stubbed = entries.map((entry, i) => (i === 0 ? { ...entry, payload: undefined } : entry))
    assert.equal(toHex(encodeBody(stubbed, 1024n)), vector.bodyWithFirstAsStub)
  })

  await test(`a signature holds with and without a stub: ${vector.name}`, async () => {
    const header = { ...fields, count: entries.length, signature: fromHex(vector.signature) }
    const payloadsOf = async (body: string): Promise<(string | undefined)[]> => {
      const batch = await verified(decodeOne(encodeFrame({ name, body: fromHex(body), kind: { case: 'data', value: { header } } })))
      return batch.entries.map(({ payload }) => payload && toHex(payload))
    }
    assert.deepEqual(await payloadsOf(vector.body), vector.payloads)
    assert.deepEqual(await payloadsOf(vector.bodyWithFirstAsStub), [undefined, ...vector.payloads.slice(1)])
  })
}

await test('a stream decodes to its frames, however it is cut', async () => {
  const bytes = fromHex(vectors.stream.map((frame) => frame.bytes).join(''))
  for (const step of [1, 7, bytes.length]) {
    const reader = new FrameReader(1 << 20)
    const frames: NamedFrame[] = []
    for (let i = 0; i < bytes.length; i += step) {
      frames.push(...reader.read(bytes.subarray(i, i + step)))
    }
    assert.equal(frames.length, vectors.stream.length)
    for (const [i, { topic, fields }] of vectors.stream.entries()) {
      const got = frames[i]
      const want = fromJson(FrameSchema, fields)
      assert(got)
      assert.equal(Buffer.from(got.name.topic).toString(), topic)
      assert(equals(FrameSchema, got, { ...want, name: want.name ?? got.name }), `frame ${i} differs`)
      if (got.kind.case === 'data' || got.kind.case === 'scout') {
        await verified(got)
      }
    }
  }
})

await test('frames encode to the same bytes', () => {
  // The order of fields is free, and the vectors put the body last.
  for (const { bytes, fields } of vectors.stream.filter((frame) => !('body' in frame.fields))) {
    assert.equal(toHex(encodeFrame(fromJson(FrameSchema, fields))), bytes)
  }
})

for (const { name, bytes } of vectors.violations) {
  await test(`it is a violation if ${name}`, async () => {
    await assert.rejects(async () => {
      const frame = decodeOne(fromHex(bytes))
      if (frame.kind.case === 'data') {
        await verified(frame)
      }
    }, Violation)
  })
}

await test('a private topic has the names of docs/wire.md', () => {
  const names = new Names('news', Buffer.from('000102030405060708090a0b0c0d0e0f'))
  const a = peerIdFromString('12D3KooWQK1wnefoLrcVHbbnf5tLzbopUd3K3bFAoJpA7YJgL5pV')
  const b = peerIdFromString('12D3KooWDwTirQce1RRKnasT5fPVFgzXCy6SiRgSwrwPGLC7zE91')
  assert.deepEqual(
    [names.signed, names.wire(a, b), names.wire(b, a)].map((name) => Buffer.from(name).toString()),
    ['5490f034d1ffeebd90f00dd0bc83ddc5', 'f11d2001223b88e02b851c8ae0f674b8', 'e8b282aed00cc00dfeebaaf0be6b4fbe'],
  )
})
