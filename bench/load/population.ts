/** A room that events are sent to, and the sockets in it. */
export interface Audience {
  id: number;
  room: string;
  members: number;
  /** Its share of the events, relative to the others'. */
  weight: number;
}

/** One socket to connect. */
export interface Member {
  audience: number;
  tenant: string;
  rooms: string[];
}

export interface Population {
  audiences: Audience[];
  members: Member[];
}

/** Sockets dealt evenly to tenants, each in its tenant's room and in one of its own, to which the events go. */
export function visitors(sockets: number, tenants: number): Population {
  const population: Population = { audiences: [], members: [] };
  for (let id = 0; id < sockets; id++) {
    const tenant = `tenant-${id % tenants}`;
    const room = `${tenant}/visitor-${id}`;
    population.audiences.push({ id, room, members: 1, weight: 1 });
    population.members.push({ audience: id, tenant, rooms: [tenant, room] });
  }
  return population;
}

/** Weights the audiences of `visitors` so that the nth tenant gets 1/n of the first one's events. */
export function zipf(audiences: Audience[], tenants: number): Audience[] {
  return audiences.map((audience) => ({ ...audience, weight: 1 / (1 + (audience.id % tenants)) }));
}

/** One room of each size. */
export function crowds(...sizes: number[]): Population {
  const audiences = sizes.map((members, id) => ({ id, room: `crowd-${id}`, members, weight: 1 }));
  const members = audiences.flatMap(({ id, room, members }) =>
    Array.from({ length: members }, () => ({ audience: id, tenant: room, rooms: [room] })),
  );
  return { audiences, members };
}

/** Picks audiences at random by their weights. One seed gives every contender the same series. */
export function audiencePicker(audiences: Audience[], seed: number): () => Audience {
  let total = 0;
  const ceilings = Float64Array.from(audiences, ({ weight }) => (total += weight));
  let state = seed >>> 0;
  return () => {
    // The linear congruential generator of Numerical Recipes.
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    const point = (state / 2 ** 32) * total;
    let low = 0;
    for (let high = audiences.length - 1; low < high;) {
      const middle = (low + high) >> 1;
      if (ceilings[middle]! > point) high = middle;
      else low = middle + 1;
    }
    return audiences[low]!;
  };
}
