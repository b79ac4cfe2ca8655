//! The command line, and the wiring of the engine behind it.

/// `println!` that gives back an error, since standard output may be a closed pipe.
macro_rules! outln {
    ($($words:tt)*) => {{
        use std::io::Write;
        writeln!(std::io::stdout(), $($words)*)
    }};
}

/// `eprintln!` that does not panic when nobody is listening.
macro_rules! note {
    ($($words:tt)*) => {{
        use std::io::Write;
        let _ = std::io::stderr().write_all((format!($($words)*) + "\n").as_bytes());
    }};
}

mod cli;
mod client;
mod cluster;
mod commands;
mod engine;
mod exit;
mod follow;
mod home;
mod manifests;
mod objects;
mod output;
mod pipelines;
mod place;
mod programs;
mod protocol;
mod web;

use std::process::ExitCode;

/// Objects are trees of small strings, and the system allocator took an eighth of a trial's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    proa_shim::dispatch();
    cluster::install_tls_provider();
    exit::code(cli::Cli::read().run())
}
