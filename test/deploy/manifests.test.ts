import { Deployment, StatefulSet } from "kubernetes-models/apps/v1";
import { PodDisruptionBudget } from "kubernetes-models/policy/v1";
import { Service } from "kubernetes-models/v1";
import { readFileSync } from "node:fs";
import { parse, parseAllDocuments } from "yaml";
import { gatewayVariables } from "../../src/gateway/settings";
import { workerVariables } from "../../src/server/settings";

const text = (path: string) => readFileSync(path, "utf8");
const upstreamHosts = (path: string) => [...new Set(text(path).match(/(?<=server )[\w-]+(?=:3000)/g))];

describe("Kubernetes", () => {
  const MODELS = { Deployment, PodDisruptionBudget, Service, StatefulSet };
  const objects: any[] = parse(text("deploy/kubernetes/kustomization.yaml")).resources.flatMap((file: string) =>
    parseAllDocuments(text(`deploy/kubernetes/${file}`)).map((document) => document.toJS()),
  );
  const find = (kind: string, name: string) =>
    objects.find((object) => object.kind === kind && object.metadata.name === name);
  const workers = find("StatefulSet", "warren-worker");

  test.each(objects.map((object) => [object.kind, object.metadata.name, object]))(
    "%s %s fits its schema",
    (kind, _, object) => {
      expect(() => new MODELS[kind](object).validate()).not.toThrow();
    },
  );

  test("the schemas do refuse a wrong manifest", () => {
    expect(() => new StatefulSet({ ...workers, spec: { ...workers.spec, replicas: "four" } }).validate()).toThrow(
      "replicas",
    );
  });

  test("each worker pod has a place in NGINX and a Service that stays when it is not ready", () => {
    const pods = Array.from({ length: workers.spec.replicas }, (_, index) => `warren-worker-${index}`);
    expect(upstreamHosts("deploy/kubernetes/nginx.conf")).toEqual(pods);
    for (const pod of pods) {
      expect(find("Service", pod).spec).toMatchObject({
        publishNotReadyAddresses: true,
        selector: { "statefulset.kubernetes.io/pod-name": pod },
      });
    }
  });

  test("the grace period fits the drain", () => {
    const { terminationGracePeriodSeconds, containers } = workers.spec.template.spec;
    const drainMs = Number(containers[0].env.find(({ name }) => name === "DRAIN_TIMEOUT_MS").value);
    expect(terminationGracePeriodSeconds * 1000).toBeGreaterThan(drainMs + 3000);
  });

  test("it sets only variables that the programs read", () => {
    const variablesOf = ({ spec }) => spec.template.spec.containers[0].env.map(({ name }) => name);
    expect(Object.keys(workerVariables)).toEqual(expect.arrayContaining(variablesOf(workers)));
    expect(Object.keys(gatewayVariables)).toEqual(
      expect.arrayContaining(variablesOf(find("Deployment", "warren-gateway"))),
    );
  });
});

describe("Compose", () => {
  const services: Record<string, any> = parse(text("docker-compose.yml"), { merge: true }).services;

  test("every service has a health check, and publishes ports on loopback only", () => {
    for (const { healthcheck, ports = [] } of Object.values(services)) {
      expect(healthcheck.test[0]).toBe("CMD");
      for (const port of ports) expect(port).toMatch(/^127\.0\.0\.1:/);
    }
  });

  test("NGINX and Prometheus know every worker, and each has its name and an address of its own", () => {
    const workers = Object.keys(services).filter((name) => /^(worker|legacy)-/.test(name));
    expect(upstreamHosts("nginx/nginx.conf")).toEqual(workers);
    expect(text("deploy/prometheus/prometheus.yml").match(/[\w-]+(?=:4000)/g)).toEqual(workers);
    expect(workers.map((name) => services[name].hostname)).toEqual(workers);
    expect(new Set(workers.map((name) => services[name].networks.default.ipv4_address)).size).toBe(workers.length);
  });
});
