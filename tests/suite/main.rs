//! End-to-end tests: the built program in a child process, and the library as an embedder sees it.
//! `docs/testing.md` lists the environment variables that steer them.

mod algebra;
mod alignment;
mod api;
mod arrays;
mod budget;
mod cards;
mod contract;
mod dense_products;
mod device;
mod errors;
mod examples;
mod explain;
mod faults;
mod gradients;
mod help;
mod ids;
mod manual;
mod map;
mod parquet;
mod plans;
mod public_data;
mod random_plans;
mod recipes;
mod resume;
mod rows;
mod same_bits;
mod samples;
mod shards;
mod stand_in;
mod support;
mod surprises;
mod system;
mod tables;
mod views;
