import type { TestContext } from 'node:test'
import { generateKeyPair } from '@libp2p/crypto/keys'
import { Position } from '../src/cursor.ts'
import { Feed } from '../src/feed.ts'
import { entryOf, sign, type Batch } from '../src/wire/batch.ts'
import { utf8 } from '../src/wire/bytes.ts'
import { sourceId, type SourceId } from '../src/wire/names.ts'

export const topic = utf8('news')

export interface Author {
  source(epoch?: bigint): SourceId
  /** Signs texts from a seq on. One in brackets becomes a stub. */
  batch(first: number, texts: string[], epoch?: bigint): Promise<Batch>
}

export async function newAuthor(): Promise<Author> {
  const key = await generateKeyPair('Ed25519')
  const source = (epoch = 1n): SourceId => sourceId(key.publicKey.toMultihash().bytes, epoch)
  return {
    source,
    async batch(first, texts, epoch = 1n) {
      const entries = texts.map((text) => {
        const entry = entryOf(utf8(text.replace(/[[\]]/g, '')))
        return text.startsWith('[') ? { ...entry, payload: undefined } : entry
      })
      return sign(key, topic, source(epoch), { first: BigInt(first), time: epoch, direct: false }, entries)
    },
  }
}

export function newFeed(capacity = 1 << 20, awaitsPast = false): Feed {
  return new Feed('news', new Position(topic, Date.now()), capacity, awaitsPast)
}

/** Takes all that is ready: a message as its text, and a gap as "reason count". */
export function drain(feed: Feed): string[] {
  const told: string[] = []
  for (let event; (event = feed.take()); ) {
    told.push(event.type === 'message' ? Buffer.from(event.data).toString() : event.type === 'gap' ? `${event.reason} ${event.count}` : event.type)
  }
  return told
}

/** Stops both clocks. The function that it returns moves only the wall clock, as a machine's sleep may. */
export function stopClocks(t: TestContext): (milliseconds: number) => void {
  const monotonic = performance.now()
  let wall = Date.now()
  t.mock.method(performance, 'now', () => monotonic)
  t.mock.method(Date, 'now', () => wall)
  return (milliseconds) => (wall += milliseconds)
}
