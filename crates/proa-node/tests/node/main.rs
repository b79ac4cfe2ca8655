//! The node against the embedded API server and real processes. This binary is its own shim.

mod checks;
mod claims;
mod components;
mod engine;
mod files;
mod jobs;
mod metrics;
mod mounts;
mod pods;
mod python;
mod recovery;
mod surroundings;

use libtest_mimic::{Arguments, Trial};

fn block_on(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build();
    runtime.unwrap().block_on(test);
}

/// Lists a module's async tests.
macro_rules! tests {
    ($($name:ident),* $(,)?) => {
        pub fn all() -> Vec<libtest_mimic::Trial> {
            let module = module_path!().rsplit("::").next().unwrap();
            vec![$(libtest_mimic::Trial::test(format!("{module}::{}", stringify!($name)), || {
                crate::block_on($name());
                Ok(())
            })),*]
        }
    };
}
use tests;

fn main() {
    proa_shim::dispatch();
    if let Some(root) = std::env::var_os(recovery::ENGINE_ROOT) {
        return block_on(recovery::serve(root.into()));
    }
    let needs_view = |trial: Trial| trial.with_ignored_flag(!proa_shim::views_work());
    let with_views = [mounts::all, claims::all, files::all].map(|all| all());
    let mut trials: Vec<Trial> = with_views.into_iter().flatten().map(needs_view).collect();
    for module in [
        checks::all,
        components::all,
        surroundings::all,
        jobs::all,
        metrics::all,
        pods::all,
        python::all,
        recovery::all,
    ] {
        trials.extend(module());
    }
    let mut arguments = Arguments::from_args();
    // These tests mostly wait.
    arguments.test_threads.get_or_insert(6);
    libtest_mimic::run(&arguments, trials).exit();
}
