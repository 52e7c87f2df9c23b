/** @type {(signal: AbortSignal, scope: { vhost?: string, queue?: string }) => import("../dom.js").Content} */
export const historyPlots = () => null;
