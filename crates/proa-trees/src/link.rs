//! What turns a row's margins into its prediction.

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Link {
    Identity,
    /// Of the margin times this factor.
    Sigmoid(f64),
    Softmax,
    Exp,
    Softplus,
    /// LightGBM's `reg_sqrt` trains on the signed root of the target.
    SignedSquare,
    Hinge,
    /// The number of the highest margin.
    Argmax,
}

impl Link {
    /// `Argmax` leaves the probabilities, for the caller to choose among.
    pub fn apply(self, margins: &mut [f64]) {
        let mut each = |function: &dyn Fn(f64) -> f64| {
            margins.iter_mut().for_each(|one| *one = function(*one));
        };
        match self {
            Self::Identity => {}
            Self::Sigmoid(factor) => each(&|margin| 1.0 / (1.0 + (-factor * margin).exp())),
            Self::Exp => each(&f64::exp),
            Self::Softplus => each(&|margin| margin.exp().ln_1p()),
            Self::SignedSquare => each(&|margin| margin * margin.abs()),
            Self::Hinge => each(&|margin| f64::from(u8::from(margin > 0.0))),
            Self::Softmax | Self::Argmax => {
                let highest = margins[first_highest(margins)];
                margins
                    .iter_mut()
                    .for_each(|one| *one = (*one - highest).exp());
                let total: f64 = margins.iter().sum();
                margins.iter_mut().for_each(|one| *one /= total);
            }
        }
    }
}

/// The position of the first of the highest values, as NumPy's `argmax` gives.
pub fn first_highest(values: &[f64]) -> usize {
    (1..values.len()).fold(
        0,
        |best, at| if values[at] > values[best] { at } else { best },
    )
}
