import { once } from "node:events";
import { createServer } from "node:http";
import { exportJWK, generateKeyPair, SignJWT } from "jose";
import { readWorkerSettings } from "../../src/server/settings";
import { createTokenVerifier, signToken } from "../../src/tokens/token";
import { collectGarbage } from "../support/garbage";
import { afterTest, clusterEnv, embedWorker, JWT_SECRET, openClient } from "../support/worker";
import { nextEvent, until } from "../support/wait";

const JWT_ISSUER = "https://provider.example.com/our-project";
const now = () => Math.floor(Date.now() / 1000);

async function startProvider() {
  const provider = { keys: [] as object[], requests: 0, stalls: false, status: 200, authorization: "" };
  const server = createServer((request, response) => {
    provider.requests++;
    provider.authorization = request.headers.authorization ?? "";
    if (provider.stalls) response.write('{"keys":');
    else response.writeHead(provider.status).end(JSON.stringify({ keys: provider.keys }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  afterTest(() => server.close().closeAllConnections());
  const JWKS_URL = `http://127.0.0.1:${(server.address() as any).port}/jwk/securetoken@system.example.com`;
  return Object.assign(provider, {
    JWKS_URL,
    verifier: (env = {}) =>
      createTokenVerifier(readWorkerSettings(clusterEnv({ JWKS_URL, JWT_ISSUER, ...env })).tokens),
    /** Returns the function that signs with it. */
    async addKey(kid: string, isPublished = true) {
      const { publicKey, privateKey } = await generateKeyPair("RS256");
      if (isPublished) provider.keys.push({ ...(await exportJWK(publicKey)), kid, use: "sig", alg: "RS256" });
      return (claims: object) =>
        new SignJWT({ sub: "ann", iss: JWT_ISSUER, exp: now() + 60, ...claims })
          .setProtectedHeader({ alg: "RS256", kid })
          .sign(privateKey);
    },
  });
}

test.each([
  [
    "Auth0",
    { JWT_TENANT_CLAIM: "https://example.com/tenant", JWT_AUDIENCE: "api" },
    { "https://example.com/tenant": "acme", aud: ["api", "https://example.auth0.com/userinfo"] },
  ],
  [
    "Firebase",
    { JWT_TENANT_CLAIM: "firebase.tenant", JWT_AUDIENCE: "project" },
    { firebase: { tenant: "acme" }, aud: "project" },
  ],
  [
    "Cognito",
    { JWT_TENANT_CLAIM: "custom:tenant", JWT_AUDIENCE: "app", JWT_AUDIENCE_CLAIM: "client_id" },
    { "custom:tenant": "acme", client_id: "app", token_use: "access" },
  ],
  [
    "Keycloak",
    { JWT_USER_CLAIM: "preferred_username", JWT_AUDIENCE: "web", JWT_AUDIENCE_CLAIM: "azp" },
    { sub: "f81d4fae", preferred_username: "ann", tenant: "acme", aud: "account", azp: "web", nbf: 0 },
  ],
])("a token in the shape of %s's is accepted, and not for another audience", async (_name, env, claims) => {
  const provider = await startProvider();
  const token = await (await provider.addKey("one"))(claims);
  expect(await provider.verifier(env)(token)).toMatchObject({ sub: "ann", tenant: "acme" });
  await expect(provider.verifier({ ...env, JWT_AUDIENCE: "other" })(token)).rejects.toMatchObject({
    code: "TOKEN_INVALID",
  });
});

test("with other names set, the usual ones count in the gateway's tokens and not in the provider's", async () => {
  const provider = await startProvider();
  const verify = provider.verifier({ JWT_TENANT_CLAIM: "custom:tenant" });
  expect(
    await verify(await signToken({ sub: "ann", tenant: "acme" }, { secret: JWT_SECRET, issuer: JWT_ISSUER })),
  ).toMatchObject({
    tenant: "acme",
  });
  await expect(verify(await (await provider.addKey("one"))({ tenant: "acme" }))).rejects.toThrow(
    '"custom:tenant" claim',
  );
});

test("a key that is newer than the last fetch is found, and unknown ones cost the provider little", async () => {
  const provider = await startProvider();
  const verify = provider.verifier();
  await verify(await (await provider.addKey("old"))({ tenant: "acme" }));
  expect(await verify(await (await provider.addKey("new"))({ tenant: "acme" }))).toMatchObject({ tenant: "acme" });
  const forged = await (await provider.addKey("forged", false))({ tenant: "acme" });
  const codes = await Promise.all(Array.from({ length: 100 }, () => verify(forged).catch(({ code }) => code)));
  expect([new Set(codes), provider.requests]).toEqual([new Set(["TOKEN_INVALID"]), 3]);
});

test("a provider's clock may be ahead, but an expired token is expired", async () => {
  const provider = await startProvider();
  const sign = await provider.addKey("one");
  const codeOf = async (claims: object) =>
    provider
      .verifier()(await sign({ tenant: "acme", ...claims }))
      .then(
        () => "ok",
        ({ code }) => code,
      );
  const codes = [
    await codeOf({ nbf: now() + 2 }),
    await codeOf({ nbf: now() + 600 }),
    await codeOf({ exp: now() - 1 }),
  ];
  expect(codes).toEqual(["ok", "TOKEN_INVALID", "TOKEN_EXPIRED"]);
});

test("a stock client gets in by itself once the keys' body no longer stalls", async () => {
  const provider = await startProvider();
  const token = await (await provider.addKey("one"))({ tenant: "acme" });
  provider.stalls = true;
  // A collection during the stall must not cost the request its timeout.
  const collecting = setInterval(collectGarbage, 1000);
  afterTest(() => clearInterval(collecting));
  const worker = await embedWorker(clusterEnv({ JWKS_URL: provider.JWKS_URL, JWT_ISSUER }));
  const client = openClient(worker.url, { auth: { token }, reconnection: true, reconnectionDelay: 50 });
  await nextEvent(client.io, "close");
  provider.stalls = false;
  await nextEvent(client, "connect");
  expect(await worker.metric('warren_auth_failures_total{code="AUTH_UNAVAILABLE"}')).toBe(1);
});

test("where the provider's tenant is its user, the gateway's tokens keep their own", async () => {
  const provider = await startProvider();
  const verify = provider.verifier({ JWT_TENANT_CLAIM: "sub" });
  const ours = await signToken({ sub: "globex", tenant: "acme" }, { secret: JWT_SECRET, issuer: JWT_ISSUER });
  const theirs = await (await provider.addKey("one"))({ tenant: "acme" });
  expect([(await verify(ours)).tenant, (await verify(theirs)).tenant]).toEqual(["acme", "ann"]);
});

test("credentials in JWKS_URL are sent as Basic authentication", async () => {
  const provider = await startProvider();
  const token = await (await provider.addKey("one"))({ tenant: "acme" });
  await provider.verifier({ JWKS_URL: provider.JWKS_URL.replace("//", "//ann:p%40ss@") })(token);
  expect(provider.authorization).toBe(`Basic ${btoa("ann:p@ss")}`);
});

test("a provider that signs for all its customers gets no other project's token in", async () => {
  const provider = await startProvider();
  const theirs = await (await provider.addKey("one"))({ tenant: "acme", iss: "their-project", aud: "their-project" });
  expect(() => provider.verifier({ JWT_ISSUER: undefined })).toThrow("JWKS_URL needs JWT_AUDIENCE or JWT_ISSUER");
  await expect(provider.verifier()(theirs)).rejects.toThrow('"iss" claim');
  await expect(provider.verifier({ JWT_ISSUER: undefined, JWT_AUDIENCE: "ours" })(theirs)).rejects.toThrow('"aud"');
});

describe("keys that are over 10 minutes old", () => {
  async function withOldKeys() {
    const provider = await startProvider();
    const [verify, token] = [provider.verifier(), await (await provider.addKey("one"))({ tenant: "acme" })];
    await verify(token);
    const realNow = performance.now.bind(performance);
    const clock = jest.spyOn(performance, "now");
    afterTest(() => clock.mockRestore());
    const ageTo = (minutes: number) => clock.mockImplementation(() => realNow() + minutes * 60_000);
    ageTo(11);
    return { provider, ageTo, verify: () => verify(token) };
  }

  test("serve for a day while the provider is down", async () => {
    const { provider, ageTo, verify } = await withOldKeys();
    provider.status = 503;
    await verify();
    ageTo(23 * 60);
    await verify();
    ageTo(24 * 60);
    await expect(verify()).rejects.toMatchObject({ code: "AUTH_UNAVAILABLE" });
  });

  test("keep no handshake waiting for a provider that hangs", async () => {
    const { provider, verify } = await withOldKeys();
    provider.stalls = true;
    for (let i = 0; i < 20; i++) await verify();
    // All were answered during the first attempt.
    expect(provider.requests).toBe(2);
  });

  test("do not serve once the provider has withdrawn them", async () => {
    const { provider, verify } = await withOldKeys();
    provider.keys = [];
    await expect(verify()).rejects.toThrow("unknown key");
  });

  test("are replaced when the provider is back", async () => {
    const { provider, verify } = await withOldKeys();
    provider.status = 503;
    await verify();
    Object.assign(provider, { status: 200, keys: [] });
    expect(await until(() => verify().then(() => false, String))).toMatch("unknown key");
  });
});
