/** Waiters holds calls until their conditions are met. Its owner calls check whenever one may have changed. */
export class Waiters {
  readonly #checks = new Set<() => void>()

  /** Rejects with the signal's reason if that aborts first. */
  async until(holds: () => boolean, signal?: AbortSignal): Promise<void> {
    signal?.throwIfAborted()
    if (holds()) {
      return
    }
    const met = await new Promise<boolean>((resolve) => {
      const check = (): void => {
        const met = holds()
        if (met || signal?.aborted) {
          this.#checks.delete(check)
          signal?.removeEventListener('abort', check)
          resolve(met)
        }
      }
      this.#checks.add(check)
      signal?.addEventListener('abort', check)
    })
    if (!met) {
      signal?.throwIfAborted()
    }
  }

  check(): void {
    for (const check of this.#checks) {
      check()
    }
  }
}

/** Waits for a promise that never rejects, but no longer than a time or a signal allows. It leaves no timer behind. */
export async function within(milliseconds: number, promise: Promise<unknown>, signal?: AbortSignal): Promise<void> {
  await new Promise<void>((resolve) => {
    const end = (): void => {
      clearTimeout(timer)
      signal?.removeEventListener('abort', end)
      resolve()
    }
    const timer = setTimeout(end, signal?.aborted ? 0 : milliseconds)
    signal?.addEventListener('abort', end)
    void promise.then(end)
  })
}
