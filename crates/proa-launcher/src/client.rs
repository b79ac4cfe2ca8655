//! The HTTP client, which must work in any image and whatever its variables say.

use std::time::Duration;

use ureq::Agent;

/// A connection to a Pod that has just gone gets no answer at all.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// A client for proa. Call it before any thread starts.
pub fn agent(timeout: Option<Duration>) -> Agent {
    resolve_without_plugins();
    let config = Agent::config_builder()
        // The workload's `http_proxy` is for the way out of the cluster.
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_global(timeout);
    config.build().into()
}

/// A static glibc would load the plugins that the image's `nsswitch.conf` names, and those of
/// another glibc can crash it. These two sources are built in since glibc 2.34.
fn resolve_without_plugins() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        use std::ffi::{c_char, c_int};
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
        }
        // SAFETY: both strings are static and terminated, and no lookup has begun.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
}
