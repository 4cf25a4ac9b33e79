import { setTimeout as sleep } from 'node:timers/promises'

/** Only keeps a failure from hanging the tests, in milliseconds. */
export const patience = 45_000

/** Returns what check returns, once it no longer throws. */
export async function eventually<T>(check: () => T | Promise<T>): Promise<T> {
  const deadline = Date.now() + patience
  for (;;) {
    try {
      return await check()
    } catch (error) {
      if (Date.now() > deadline) throw error
    }
    await sleep(50)
  }
}
