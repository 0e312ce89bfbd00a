const STORAGE_NAME = "warren-api-key";
const TIMEOUT_MS = 8000;

export class WrongKeyError extends Error {}

/** The key lasts as long as the tab. */
export const apiKey = {
  get: () => sessionStorage.getItem(STORAGE_NAME),
  set: (/** @type {string} */ key) => sessionStorage.setItem(STORAGE_NAME, key.trim()),
  forget: () => sessionStorage.removeItem(STORAGE_NAME),
};

/**
 * Paths are relative, so that the dashboard also works under a proxy's prefix.
 *
 * @template Answer
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<Answer>}
 */
export async function call(path, body) {
  const key = apiKey.get() ?? "";
  if (!/^[!-~]+$/.test(key)) throw new WrongKeyError("The API key is wrong");
  const response = await fetch(`v1/${path}`, {
    method: body ? "POST" : "GET",
    headers: { Authorization: `Bearer ${key}` },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  const answer = await response.json();
  if (response.ok) return answer;
  throw response.status === 401 ? new WrongKeyError(answer.message) : new Error(answer.message);
}
