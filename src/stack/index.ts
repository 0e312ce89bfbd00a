export { freePort } from "./ports";
export { startProgram, type Program, type ProgramOptions } from "./program";
export { startRabbitMq, startRabbitMqCluster, type RabbitMqNode, type RabbitMqOptions } from "./rabbitmq";
export { startRedis, type RedisOptions, type RedisServer } from "./redis";
