//! Other systems' annotations that proa applies.

pub const MODE: &str = "serving.kserve.io/deploymentMode";
pub const TARGET: &str = "autoscaling.knative.dev/target";
pub const WINDOW: &str = "autoscaling.knative.dev/window";
pub const GATEWAY_SHARE: &str = "queue.sidecar.serving.knative.dev/resourcePercentage";
pub const APPLIED: [&str; 4] = [MODE, TARGET, WINDOW, GATEWAY_SHARE];

/// Whether a mode scales by CPU unless told otherwise.
pub fn is_standard(mode: &str) -> Option<bool> {
    match mode.to_ascii_lowercase().as_str() {
        "standard" | "rawdeployment" => Some(true),
        "knative" | "serverless" => Some(false),
        _ => None,
    }
}

pub fn window_seconds(text: &str) -> Option<u32> {
    let window: std::time::Duration = text.trim().parse::<kube_core::Duration>().ok()?.into();
    (1..=3600)
        .contains(&window.as_secs())
        .then_some(window.as_secs() as u32)
}

pub fn positive(text: &str) -> Option<f64> {
    (text.trim().parse().ok()).filter(|number: &f64| number.is_finite() && *number > 0.0)
}
