//! Stored objects of any kind: finding them by the words that users type, and listing them.

pub mod machine;

use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, ResourceExt};
use proa_api::choices;
use proa_api::metadata::is_dns_name;
use proa_apiserver::{Kind, kinds};
use proa_control::is_status;
use serde::de::DeserializeOwned;

use crate::cli::Target;
use crate::client::{Engine, again_if_cut};
use crate::exit::bad_input;
use crate::place::Place;

pub const PAGE: u32 = 500;
/// The kinds that are followed, in the order that a bare name is tried against them.
pub const WORK: [&str; 9] = [
    "Experiment",
    "Run",
    "Trial",
    "InferenceService",
    "ModelEndpoint",
    "PredictionJob",
    "ModelTask",
    "Job",
    "Pod",
];
/// Those of them that never end, and are followed until they are ready.
pub const SERVICES: [&str; 2] = ["InferenceService", "ModelEndpoint"];

/// Label on work that got a suffix: the name that earlier work had taken.
pub const WANTED_NAME: &str = "cli.proa.dev/wanted-name";

/// Whether an object of `kind` keeps the folder and environment that its local work runs in.
pub fn has_caller(kind: &str) -> bool {
    WORK.contains(&kind) || matches!(kind, "Schedule" | "Deployment" | "PyTorchJob")
}

#[derive(Clone)]
pub struct Object {
    pub kind: &'static Kind,
    pub stored: DynamicObject,
}

impl Object {
    /// `kind/name`.
    pub fn title(&self) -> String {
        format!(
            "{}/{}",
            self.kind.kind.to_lowercase(),
            self.stored.name_any()
        )
    }

    /// Empty for a kind that has none.
    pub fn namespace(&self) -> &str {
        self.stored
            .metadata
            .namespace
            .as_deref()
            .unwrap_or_default()
    }

    /// The words that name this object in another command.
    pub fn arguments(&self) -> String {
        match self.namespace() {
            "" | "default" => self.title(),
            namespace => format!("{} -n {namespace}", self.title()),
        }
    }

    pub fn api(&self, engine: &Engine) -> Api<DynamicObject> {
        api(engine, self.kind, self.stored.metadata.namespace.as_deref())
    }

    pub fn into_work(self) -> anyhow::Result<Self> {
        match self.kind.kind {
            kind if WORK.contains(&kind) => Ok(self),
            "TaskRun" => Err(bad_input("a TaskRun goes as its Run does", "name the Run")),
            kind => Err(bad_input(
                format!("a {kind} does not run"),
                "name a Run, Experiment, Trial, Job or Pod",
            )),
        }
    }

    pub fn typed<K: DeserializeOwned>(&self) -> serde_json::Result<K> {
        serde_json::from_value(serde_json::to_value(&self.stored)?)
    }

    /// Whoever names this object may mean later work that wanted its name.
    pub async fn tell_of_namesake(&self, engine: &Engine) {
        if !matches!(self.kind.kind, "Experiment" | "Run") {
            return;
        }
        let params =
            ListParams::default().labels(&format!("{WANTED_NAME}={}", self.stored.name_any()));
        let all = self.api(engine).list_metadata(&params).await;
        if let Some(newest) = all
            .iter()
            .flatten()
            .max_by_key(|one| one.creation_timestamp())
            && newest.creation_timestamp() >= self.stored.creation_timestamp()
        {
            note!(
                "this is the first {}; the newest is `{}`",
                self.title(),
                newest.name_any()
            );
        }
    }

    /// This very object as it is now, unless it has gone.
    pub async fn read_again(&self, engine: &Engine) -> kube::Result<Option<Object>> {
        let (api, name) = (self.api(engine), self.stored.name_any());
        let found = again_if_cut(|| api.get_opt(&name)).await?;
        Ok(found
            .filter(|found| found.uid() == self.stored.uid())
            .map(|stored| Object {
                kind: self.kind,
                stored,
            }))
    }
}

/// By its name, plural or short name, with or without its group.
pub fn kind(word: &str) -> anyhow::Result<&'static Kind> {
    let (name, group) = word.split_once('.').unwrap_or((word, ""));
    let is_named = |kind: &&Kind| {
        let mut names = [kind.kind, kind.plural]
            .into_iter()
            .chain(kind.short_names.iter().copied());
        names.any(|known| known.eq_ignore_ascii_case(name))
            && (group.is_empty() || group == kind.group)
    };
    kinds().find(is_named).ok_or_else(|| {
        bad_input(
            format!("`{word}` is not a kind"),
            choices(word, kinds().map(|kind| kind.plural)),
        )
    })
}

/// With no namespace, the API spans them all.
pub fn api(engine: &Engine, kind: &Kind, namespace: Option<&str>) -> Api<DynamicObject> {
    let resource = ApiResource::from_gvk_with_plural(
        &GroupVersionKind::gvk(kind.group, kind.version, kind.kind),
        kind.plural,
    );
    match namespace.filter(|_| kind.namespaced) {
        Some(namespace) => Api::namespaced_with(engine.kube.clone(), namespace, &resource),
        None => Api::all_with(engine.kube.clone(), &resource),
    }
}

/// Whether the server answered 404.
pub fn is_not_found(error: &anyhow::Error) -> bool {
    error
        .downcast_ref()
        .is_some_and(|error| is_status(error, 404))
}

/// Hands each object to `each`, a page at a time.
pub async fn list(
    api: &Api<DynamicObject>,
    params: ListParams,
    mut each: impl FnMut(DynamicObject) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut params = params.limit(PAGE);
    loop {
        let page = again_if_cut(|| api.list(&params)).await?;
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        page.items.into_iter().try_for_each(&mut each)?;
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}

impl Target {
    pub async fn find(&self, engine: &Engine, place: &Place) -> anyhow::Result<Object> {
        let namespace = place.namespace();
        let found = match self.words.as_slice() {
            [word, name] => find_of(engine, word, name, namespace).await?,
            [word] if let Some((model, version)) = word.split_once(':') => {
                find_of(
                    engine,
                    "InferenceService",
                    &format!("{model}-{version}"),
                    namespace,
                )
                .await?
            }
            words => find_by_word(engine, &words.concat(), namespace).await?,
        };
        found.tell_of_namesake(engine).await;
        Ok(found)
    }

    /// As [`Target::find`], for commands that need something that runs.
    pub async fn find_work(&self, engine: &Engine, place: &Place) -> anyhow::Result<Object> {
        self.find(engine, place).await?.into_work()
    }
}

/// `KIND/NAME`, or a bare name.
pub async fn find_by_word(engine: &Engine, word: &str, namespace: &str) -> anyhow::Result<Object> {
    match word.split_once('/') {
        Some((word, name)) => find_of(engine, word, name, namespace).await,
        None => find(engine, None, word, namespace).await,
    }
}

/// `word` names the kind, as for [`kind`].
pub async fn find_of(
    engine: &Engine,
    word: &str,
    name: &str,
    namespace: &str,
) -> anyhow::Result<Object> {
    find(engine, Some(kind(word)?), name, namespace).await
}

/// Without a kind, each of [`WORK`] is tried.
pub async fn find(
    engine: &Engine,
    wanted: Option<&'static Kind>,
    name: &str,
    namespace: &str,
) -> anyhow::Result<Object> {
    let candidates = match wanted {
        Some(kind) => vec![kind],
        None => WORK.into_iter().map(kind).collect::<anyhow::Result<_>>()?,
    };
    let mut help = match wanted {
        Some(kind) => format!("`proa get {} -A` lists them all", kind.plural),
        None => "`proa get experiments -A` and `proa get runs -A` list them".into(),
    };
    if is_dns_name(name) {
        let mut denial = None;
        for kind in &candidates {
            let api = api(engine, kind, Some(namespace));
            match again_if_cut(|| api.get_opt(name)).await {
                Ok(Some(stored)) => return Ok(Object { kind, stored }),
                Ok(None) => {}
                // On a cluster, a user may have a right to only some of the kinds.
                Err(error) if wanted.is_none() && is_status(&error, 403) => {
                    denial = denial.or(Some(error))
                }
                Err(error) => return Err(error.into()),
            }
        }
        denial.map_or(Ok(()), Err)?;
        for kind in candidates.iter().rev() {
            let elsewhere = api(engine, kind, None)
                .list(&ListParams::default().fields(&format!("metadata.name={name}")))
                .await;
            // On a cluster, other namespaces may be closed to this user.
            if let Some(namespace) = elsewhere.iter().flatten().find_map(ResourceExt::namespace) {
                help = format!("add `-n {namespace}`: there is one in that namespace");
            }
        }
    }
    let what = wanted.map_or("Run, Experiment, Trial, Job or Pod", |kind| kind.kind);
    Err(bad_input(
        format!("there is no {what} `{name}` in namespace `{namespace}`"),
        help,
    ))
}
