// Without a logger, the library tells of each dropped event in a warning of the process, and tests drop many on purpose.
// Any other warning is still printed.
const { emitWarning } = process;
process.emitWarning = (warning: any, ...rest: any[]) => {
  if (rest[0]?.type !== "WarrenWarning") emitWarning.call(process, warning, ...rest);
};
