//! DARTS searches inside one trial, which is given the operations and the training settings.

use proa_api::katib::{NameValue, NasConfig};

use super::{config, text};
use crate::dimension::Dimension;
use crate::settings::Settings;

const WITHOUT_FILTER: &str = "skip_connection";
const MOST_LAYERS: usize = 10_000;

#[derive(Clone, Copy)]
enum Kind {
    WholeFrom(usize),
    Number,
}

/// Katib's settings, in its order, with the defaults as it writes them.
const SETTINGS: [(&str, &str, Kind); 14] = [
    ("num_epochs", "50", Kind::WholeFrom(1)),
    ("w_lr", "0.025", Kind::Number),
    ("w_lr_min", "0.001", Kind::Number),
    ("w_momentum", "0.9", Kind::Number),
    ("w_weight_decay", "0.0003", Kind::Number),
    ("w_grad_clip", "5.0", Kind::Number),
    ("alpha_lr", "0.0003", Kind::Number),
    ("alpha_weight_decay", "0.001", Kind::Number),
    ("batch_size", "128", Kind::WholeFrom(1)),
    ("num_workers", "4", Kind::WholeFrom(0)),
    ("init_channels", "16", Kind::WholeFrom(1)),
    ("print_step", "50", Kind::WholeFrom(1)),
    ("num_nodes", "4", Kind::WholeFrom(1)),
    ("stem_multiplier", "3", Kind::WholeFrom(1)),
];

#[derive(Debug)]
pub(crate) struct Darts {
    /// One for each of [`Self::NAMES`].
    values: [String; 3],
}

impl Darts {
    pub const NAMES: [&str; 3] = ["algorithm-settings", "search-space", "num-layers"];

    pub fn read(settings: &mut Settings<'_>, config: Option<&NasConfig>) -> Option<Self> {
        let training = training_settings(settings);
        let config = config?;
        let mut operations = Vec::new();
        config::each_operation(
            config,
            settings.problems,
            |operation, at, space, problems| {
                let kind = &operation.operation_type;
                match space.as_ref().map(|space| &space.dimensions[..]) {
                    _ if kind == WITHOUT_FILTER => operations.push(text::string(kind)),
                    Some([Dimension::Choice(sizes)]) => {
                        operations.extend(
                            sizes
                                .iter()
                                .map(|size| text::string(&format!("{kind}_{size}x{size}"))),
                        );
                    }
                    _ => {
                        let message = format!(
                            "`darts` needs exactly one parameter for `{kind}`, a list of filter sizes"
                        );
                        problems.error(
                            at.clone(),
                            message,
                            "give one `categorical` parameter, with a `list`",
                        );
                    }
                }
            },
        );
        let layers = config::layers(config, MOST_LAYERS, settings.problems)?;
        Some(Self {
            values: [training, text::list(operations), layers.to_string()],
        })
    }

    pub fn assignments(&self) -> Vec<NameValue> {
        let pairs = Self::NAMES.iter().zip(&self.values);
        pairs
            .map(|(name, value)| NameValue {
                name: name.to_string(),
                value: value.clone(),
            })
            .collect()
    }
}

/// As in Katib, a default is a number and a given value is a string.
fn training_settings(settings: &mut Settings<'_>) -> String {
    settings.passes_others_on = true;
    let written = |value: &str| {
        if value == "None" {
            "null".into()
        } else {
            text::string(value)
        }
    };
    let mut entries = Vec::new();
    for (name, default, kind) in SETTINGS {
        let given = settings.text(name);
        match kind {
            _ if (name, given) == ("batch_size", Some("None")) => {}
            Kind::WholeFrom(least) => _ = settings.whole(name, least..=usize::MAX),
            Kind::Number => {
                _ = settings.read(name, "a number from 0", |x: &f64| {
                    x.is_finite() && *x >= 0.0
                })
            }
        }
        entries.push((name, given.map_or(default.into(), written)));
    }
    let is_known = |given: &str| {
        SETTINGS
            .iter()
            .any(|(name, ..)| name.eq_ignore_ascii_case(given))
    };
    let others = settings.given.iter().filter(|one| !is_known(&one.name));
    entries.extend(others.map(|one| (&*one.name, written(&one.value))));
    text::object(entries)
}
