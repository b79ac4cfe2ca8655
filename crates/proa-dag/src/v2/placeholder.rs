//! Recognises `{{$…}}`. Other text in braces is the user's own.

use proa_api::choices;
use serde_json::Value;

use super::WORKSPACE_PATH;
use crate::model::Component;
use crate::read::Node;
use crate::template::{Aspect, Fact, Hole, Late, Part, Shape, Template};
use crate::value::{items, shorten};

const WORKSPACE: &str = "$.workspace_path";

fn facts() -> [(&'static str, Fact); 9] {
    let created = Fact::Created("%Y-%m-%dT%H:%M:%SZ".into());
    [
        ("$.pipeline_job_name", Fact::DisplayName),
        ("$.pipeline_job_resource_name", Fact::Name),
        ("$.pipeline_job_uuid", Fact::Uid),
        ("$.pipeline_task_name", Fact::TaskName),
        ("$.pipeline_task_uuid", Fact::TaskUid),
        ("$.pipeline_job_create_time_utc", created),
        ("$.pipeline_job_schedule_time_utc", Fact::Scheduled),
        ("$.pipeline_root", Fact::Root),
        (WORKSPACE, Fact::Constant(WORKSPACE_PATH.into())),
    ]
}

/// A placeholder that means the same anywhere.
pub(super) fn fact(text: &str, has_workspace: bool) -> Option<Hole> {
    let (_, fact) = facts().into_iter().find(|(name, _)| *name == text)?;
    (has_workspace || text != WORKSPACE).then_some(Hole::Fact(fact))
}

/// Splits `['key']rest`.
pub(super) fn subscript(text: &str) -> Option<(&str, &str)> {
    [("['", "']"), ("[\"", "\"]")]
        .iter()
        .find_map(|(open, close)| text.strip_prefix(open)?.split_once(close))
}

/// What the placeholders of one task or one executor may name.
pub(super) struct Names<'a> {
    /// Finds an input, or reports that there is none.
    pub parameter: &'a dyn Fn(&Node<'_>, &str) -> Option<Hole>,
    /// The step whose files may be named, if any.
    pub step: Option<&'a Component>,
    pub has_workspace: bool,
}

impl Names<'_> {
    pub fn template(&self, node: &Node<'_>, text: &str) -> Template {
        Template::parse(text, &|text| self.hole(node, text))
    }

    pub fn shape(&self, node: &Node<'_>, value: &Value) -> Shape {
        Shape::of(value, &|text| self.hole(node, text))
    }

    fn hole(&self, node: &Node<'_>, text: &str) -> Option<Hole> {
        if text != "$" && !text.starts_with("$.") {
            return None;
        }
        let named = |prefix: &str| subscript(text.strip_prefix(prefix)?);
        if let Some(hole) = fact(text, self.has_workspace) {
            return Some(hole);
        } else if let Some((name, "")) = named("$.inputs.parameters") {
            return (self.parameter)(node, name);
        }
        let late = match text {
            "$" => Some(Late::ExecutorInput),
            "$.outputs.output_file" => Some(Late::ExecutorOutput),
            _ if let Some((name, ".output_file")) = named("$.outputs.parameters") => {
                Some(Late::OutputFile(name.into()))
            }
            _ if let Some((name, rest)) = named("$.inputs.artifacts") => {
                aspect(rest).map(|aspect| Late::InputArtifact(name.into(), aspect))
            }
            _ => named("$.outputs.artifacts")
                .and_then(|(name, rest)| Some(Late::OutputArtifact(name.into(), aspect(rest)?))),
        };
        let spelled = format!("`{{{{{}}}}}`", shorten(text));
        match (late, self.step) {
            (Some(late), Some(step)) => return check(node, late, step),
            (Some(_), None) => node.error(
                format!("{spelled} has a value only in a container"),
                "pass it to a container component",
            ),
            (None, _) if text == WORKSPACE => node.error(
                format!("{spelled} is used, but the pipeline has no workspace"),
                "give `dsl.PipelineConfig` a `workspace`",
            ),
            (None, _) => node.error(
                format!("{spelled} is not a known placeholder"),
                choices(text, facts().map(|(name, _)| name)),
            ),
        }
        None
    }

    /// One word of a command, which may be the JSON of a `Concat` or an `IfPresent`.
    pub fn word(&self, node: &Node<'_>, value: &Value) -> Word {
        let words = |value: &Value| match value {
            Value::Null => Vec::new(),
            Value::Array(_) => items(value).iter().map(|it| self.word(node, it)).collect(),
            one => vec![self.word(node, one)],
        };
        let condition = &value["IfPresent"];
        if let Some(text) = value.as_str() {
            let start = text.strip_prefix('{').map_or("", str::trim_start);
            if !start.starts_with("\"Concat\"") && !start.starts_with("\"IfPresent\"") {
                return Word::Text(self.template(node, text));
            } else if let Ok(parsed) = serde_json::from_str(text) {
                return self.word(node, &parsed);
            }
        } else if value["Concat"].is_array() {
            return Word::Concat(words(&value["Concat"]));
        } else if let Some(input) = condition["InputName"].as_str() {
            if !self
                .step
                .is_some_and(|it| it.inputs.artifacts.contains_key(input))
            {
                (self.parameter)(node, input);
            }
            let branches = [words(&condition["Then"]), words(&condition["Else"])];
            return Word::IfPresent(input.into(), branches);
        }
        node.error(
            "this is not a valid `Concat` or `IfPresent`",
            "write it with `dsl.ConcatPlaceholder` or `dsl.IfPresentPlaceholder`",
        );
        Word::Concat(Vec::new())
    }
}

fn aspect(text: &str) -> Option<Aspect> {
    Some(match text {
        "" => Aspect::Whole,
        ".path" => Aspect::Path,
        ".uri" => Aspect::Uri,
        ".metadata" => Aspect::Metadata(None),
        _ => match subscript(text.strip_prefix(".metadata")?)? {
            (key, "") => Aspect::Metadata(Some(key.into())),
            _ => return None,
        },
    })
}

fn check(node: &Node<'_>, late: Late, step: &Component) -> Option<Hole> {
    let (inputs, outputs) = (&step.inputs, &step.outputs);
    let is_known = match &late {
        Late::InputArtifact(name, _) => node
            .find("input artifact", name, &inputs.artifacts)
            .is_some(),
        Late::OutputArtifact(name, _) => node
            .find("output artifact", name, &outputs.artifacts)
            .is_some(),
        Late::OutputFile(name) => node
            .find("output parameter", name, &outputs.parameters)
            .is_some(),
        _ => true,
    };
    is_known.then_some(Hole::Late(late))
}

/// Becomes any number of a command's words.
pub(super) enum Word {
    Text(Template),
    Concat(Vec<Word>),
    /// The input, and the words for when it has a value and when it has none.
    IfPresent(String, [Vec<Word>; 2]),
}

impl Word {
    pub fn expand<'a>(&'a self, is_present: &dyn Fn(&str) -> bool) -> Vec<Vec<&'a Part>> {
        let all = |words: &'a [Word]| words.iter().flat_map(|word| word.expand(is_present));
        match self {
            Self::Text(template) => vec![template.0.iter().collect()],
            Self::Concat(words) => vec![all(words).flatten().collect()],
            Self::IfPresent(input, [then, _]) if is_present(input) => all(then).collect(),
            Self::IfPresent(_, [_, otherwise]) => all(otherwise).collect(),
        }
    }

    pub fn holes(&self) -> Vec<&Hole> {
        match self {
            Self::Text(template) => template.holes().collect(),
            Self::Concat(words) => words.iter().flat_map(Self::holes).collect(),
            Self::IfPresent(_, branches) => {
                branches.iter().flatten().flat_map(Self::holes).collect()
            }
        }
    }
}
