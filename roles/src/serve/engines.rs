//! What an actor or a judge tells Prometheus of its engines.

use forage_model::engine::{Load, Occupancy};
use forage_service::metrics::{Counter, Gauge};

const TOKENS: Counter = Counter("engine_tokens", "Tokens computed, found in the KV cache instead, and drawn");
const SEQUENCES: Gauge = Gauge("engine_sequences", "Sequences that run, and those that wait for room in the KV cache");
const KV_USED: Gauge = Gauge("engine_kv_used_ratio", "The share of the KV cache that running sequences hold");

pub fn report() {
    let load = Load::now();
    let Occupancy { running, waiting, used_slots, slots } = load.occupancy;
    if slots == 0 {
        return [SEQUENCES, KV_USED].iter().for_each(Gauge::clear);
    }
    for (kind, total) in
        [("computed", load.computed_tokens), ("reused", load.reused_tokens), ("drawn", load.drawn_tokens)]
    {
        TOKENS.follow(&[("kind", kind)], total as f64);
    }
    SEQUENCES.replace([([("state", "running")], running as f64), ([("state", "waiting")], waiting as f64)]);
    KV_USED.set(&[], used_slots as f64 / slots as f64);
}
