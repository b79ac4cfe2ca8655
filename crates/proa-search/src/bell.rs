//! Normal distributions.

use std::f64::consts::{SQRT_2, TAU};

use rand::RngExt;

use crate::Rng;

/// A draw from the standard normal distribution.
pub(crate) fn normal(rng: &mut Rng) -> f64 {
    let radius = (-2.0 * libm::log(1.0 - rng.random::<f64>())).sqrt();
    radius * libm::cos(TAU * rng.random::<f64>())
}

/// The share of the standard normal distribution that lies below `z`.
pub(crate) fn below(z: f64) -> f64 {
    match z {
        6.0.. => 1.0,
        _ => libm::erfc(-z / SQRT_2) / 2.0,
    }
}

/// A normal distribution, cut to the range from 0 to 1.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bell {
    centre: f64,
    /// The inverse of the deviation.
    sharpness: f64,
    log_height: f64,
}

impl Bell {
    pub const FLAT: Self = Self {
        centre: 0.5,
        sharpness: 0.0,
        log_height: 0.0,
    };

    /// The centre lies in the range and the width is at most 1, so most draws land inside.
    pub fn new(centre: f64, width: f64) -> Self {
        let sharpness = 1.0 / width.clamp(1e-9, 1.0);
        let inside = below((1.0 - centre) * sharpness) + below(centre * sharpness) - 1.0;
        let log_height = libm::log(sharpness / (TAU.sqrt() * inside));
        Self {
            centre,
            sharpness,
            log_height,
        }
    }

    pub fn draw(&self, rng: &mut Rng) -> f64 {
        if self.sharpness == 0.0 {
            return rng.random();
        }
        loop {
            let value = self.centre + normal(rng) / self.sharpness;
            if (0.0..=1.0).contains(&value) {
                return value;
            }
        }
    }

    pub fn log_density(&self, at: f64) -> f64 {
        let distance = (at - self.centre) * self.sharpness;
        self.log_height - distance * distance / 2.0
    }

    pub fn quantile(&self, share: f64) -> f64 {
        let mass = |edge: f64| below((edge - self.centre) * self.sharpness);
        let wanted = mass(0.0) + share * (mass(1.0) - mass(0.0));
        (1..=40).fold(0.0, |low, bit| {
            let middle = low + 0.5f64.powi(bit);
            if mass(middle) <= wanted { middle } else { low }
        })
    }
}
