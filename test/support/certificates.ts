import { execFileSync } from "node:child_process";
import { join } from "node:path";

/** Makes a private authority and its certificate for 127.0.0.1 in `folder`, and returns the PEM files' paths. */
export function makeCertificates(folder: string): { ca: string; cert: string; key: string } {
  const make = (name: string, ...args: string[]) => {
    const files = ["-keyout", `${name}.key`, "-out", `${name}.pem`];
    const request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1", "-subj", `/CN=${name}`];
    execFileSync("openssl", [...request, ...files, ...args], { cwd: folder, stdio: "pipe" });
  };
  make("authority");
  const extensions = ["subjectAltName=IP:127.0.0.1", "basicConstraints=CA:FALSE"].flatMap((each) => ["-addext", each]);
  make("broker", "-CA", "authority.pem", "-CAkey", "authority.key", ...extensions);
  return { ca: join(folder, "authority.pem"), cert: join(folder, "broker.pem"), key: join(folder, "broker.key") };
}
