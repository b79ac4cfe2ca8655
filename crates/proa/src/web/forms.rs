//! The forms and buttons that post to [`super::actions`].

use maud::{Markup, html};

use super::Visit;
use super::layout::Page;

pub fn form(visit: &Visit, verb: &str, fields: &[(&str, &str)], content: Markup) -> Markup {
    asking_form(visit, verb, fields, None, content)
}

fn asking_form(
    visit: &Visit,
    verb: &str,
    fields: &[(&str, &str)],
    question: Option<&str>,
    content: Markup,
) -> Markup {
    // An update keeps a form as it is, so its id says what it is for.
    let id = fields
        .iter()
        .fold(verb.to_owned(), |id, (_, value)| format!("{id}-{value}"));
    html! { form id=(id) method="post" action=(visit.url(&format!("/actions/{verb}"))) data-confirm=[question] {
        @for (name, value) in fields { input type="hidden" name=(name) value=(value); }
        (content)
    } }
}

pub fn button(visit: &Visit, verb: &str, fields: &[(&str, &str)], label: &str) -> Markup {
    form(visit, verb, fields, html! { button { (label) } })
}

pub fn confirmed_button(
    visit: &Visit,
    verb: &str,
    fields: &[(&str, &str)],
    label: &str,
    question: &str,
) -> Markup {
    asking_form(
        visit,
        verb,
        fields,
        Some(question),
        html! { button.risky { (label) } },
    )
}

/// `next` is the page to go to afterwards, if any.
pub fn delete_button(visit: &Visit, kind: &str, namespace: &str, name: &str, next: &str) -> Markup {
    let question =
        format!("Delete the {kind} {name}, with all that it has made? This cannot be undone.");
    confirmed_button(
        visit,
        "delete",
        &[
            ("kind", kind),
            ("namespace", namespace),
            ("name", name),
            ("next", next),
        ],
        "Delete",
        &question,
    )
}

pub async fn submit_page(visit: &Visit) -> Page {
    let folder = visit
        .site
        .caller()
        .await
        .ok()
        .filter(|_| visit.engine().is_local())
        .map(|caller| caller.folder);
    let content = html! { .stack {
        label { "An Experiment, a compiled pipeline, a Job or an InferenceService" input #chooser type="file" accept=".yaml,.yml,.json"; }
        input #file type="hidden" name="file";
        textarea #text name="text" rows="16" required spellcheck="false" aria-label="The file's text" placeholder="Or paste its text here" {}
        label { "A pipeline's parameters, one on each line" textarea name="parameters" rows="2" spellcheck="false" placeholder="epochs=10" {} }
        .actions {
            button.primary { "Run" }
            button formaction=(visit.url("/actions/check")) { "Only check" }
            @if let Some(folder) = folder {
                input type="hidden" name="folder" value=(folder.display());
                span.muted { "It runs in " code { (folder.display()) } }
            }
        }
        output #verdict {}
    } };
    let body = html! { section.card.narrow { (form(visit, "run", &[], content)) } };
    Page {
        is_still: true,
        ..Page::new("", "Submit a file", body)
    }
}
