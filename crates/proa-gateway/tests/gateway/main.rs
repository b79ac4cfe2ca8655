//! A real gateway between mock replicas and a mock controller.

mod bounds;
mod copies;
mod faults;
mod forwarding;
mod support;
mod tables;
