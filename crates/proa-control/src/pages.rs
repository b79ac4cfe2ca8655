//! Lists of any length, in bounded memory.

use std::fmt::Debug;

use kube::Api;
use kube::api::ListParams;
use serde::de::DeserializeOwned;

const PAGE: u32 = 500;

pub struct Pages<'a, K> {
    api: &'a Api<K>,
    /// Absent after the last page.
    params: Option<ListParams>,
}

impl<'a, K: Clone + Debug + DeserializeOwned> Pages<'a, K> {
    pub fn new(api: &'a Api<K>, params: ListParams) -> Self {
        Self {
            api,
            params: Some(params.limit(PAGE)),
        }
    }

    pub async fn next_page(&mut self) -> kube::Result<Option<Vec<K>>> {
        let Some(params) = &mut self.params else {
            return Ok(None);
        };
        let page = self.api.list(params).await?;
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        self.params
            .take_if(|params| params.continue_token.is_none());
        Ok(Some(page.items))
    }
}
