use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use serde_json::json;

use crate::support::*;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the ones that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the pointer came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_decision_allocates_nothing_per_node() {
    let pod = pod("uid", asking(json!({"cpu": "1", "nvidia.com/gpu": "1"})));
    let with_gpu = json!({"allocatable": {"cpu": "4", "pods": "9", "nvidia.com/gpu": "1"}});
    let allocations = |count: usize| {
        let fitting = (0..count).map(|index| node(&format!("g{index}"), with_gpu.clone()));
        let mut bench =
            Bench::with_defaults(plain_nodes(count).into_iter().chain(fitting).collect());
        let before = ALLOCATIONS.get();
        bench.decide(&pod).unwrap();
        ALLOCATIONS.get() - before
    };
    assert_eq!(allocations(2500), allocations(5));
}
