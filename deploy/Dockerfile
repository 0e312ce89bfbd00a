# One image for every Warren command. Build it from the repository's root:
#   docker build -f deploy/Dockerfile -t warren .

FROM node:24-bookworm-slim AS build
WORKDIR /app
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts --no-audit --no-fund
COPY . .
# Socket.IO is both a peer and a development dependency, and `--omit=dev` would remove it.
RUN npm run build \
 && npm pkg delete devDependencies \
 && npm prune --ignore-scripts --no-audit --no-fund \
 && chmod +x dist/src/cli/main.js

FROM node:24-bookworm-slim
WORKDIR /app
COPY --from=build /app/node_modules node_modules
COPY --from=build /app/dist/adapters dist/adapters
COPY --from=build /app/dist/src dist/src
COPY --from=build /app/nginx/nginx.conf.template nginx/
COPY --from=build /app/haproxy/haproxy.cfg.template haproxy/
COPY --from=build /app/src/gateway/dashboard src/gateway/dashboard
COPY --from=build /app/package.json /app/LICENSE ./
RUN ln -s /app/dist/src/cli/main.js /usr/local/bin/warren
ENV NODE_ENV=production HOST=0.0.0.0
# The image's user `node`, by number so that Kubernetes can tell that it is not root.
USER 1000:1000
EXPOSE 3000 4000 8081
ENTRYPOINT ["warren"]
CMD ["worker"]
