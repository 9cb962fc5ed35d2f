//! Tests the plan against the reference kernels, on every instruction set that the machine has.

mod caches;
mod case;
mod comparison;
mod elementwise;
mod gather;
mod generated;
mod generator;
mod loop_state;
mod packed_weights;
mod precision;
mod products;
mod random_graphs;
mod runs;
mod snapshots;
mod wide_integers;
mod windows;
