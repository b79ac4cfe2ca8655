//! Priority classes and gangs.

use proa_api::FieldPath;

use super::{NONE, Rules, check_choice, refuse_change};
use crate::object::Json;

const POLICY: &str = "preemptionPolicy";
const POLICIES: [&str; 2] = ["PreemptLowerPriority", "Never"];
const HIGHEST: i64 = 1_000_000_000;

pub(crate) const PRIORITY_CLASS: Rules = Rules {
    default: |class| {
        class.set_if_absent("value", 0);
        class.set_if_absent(POLICY, POLICIES[0]);
    },
    check: |class, problems| {
        check_choice(&class[POLICY], FieldPath::of(POLICY), &POLICIES, problems);
        if class["value"].as_i64().is_some_and(|value| value > HIGHEST) {
            problems.error(
                FieldPath::of("value"),
                "this is kept for Kubernetes' own classes",
                format!("use at most {HIGHEST}"),
            );
        }
        if class["globalDefault"] == true {
            problems.error(
                FieldPath::of("globalDefault"),
                "a default class needs a cluster",
                "name the class in `priorityClassName`",
            );
        }
    },
    check_update: |old, new, problems| {
        for field in ["value", POLICY]
            .into_iter()
            .filter(|field| old[field] != new[field])
        {
            refuse_change(FieldPath::of(field), "PriorityClass", problems);
        }
    },
    ..NONE
};

pub(crate) const POD_GROUP: Rules = Rules {
    check: |group, problems| problems.extend(proa_api::scheduling::check_group(group)),
    ..NONE
};
