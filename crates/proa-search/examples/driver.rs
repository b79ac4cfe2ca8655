//! Runs searches for `benchmarks/search.py`: one line of JSON in, one line out.

use std::collections::HashMap;
use std::error::Error;
use std::io::stdin;

use proa_api::Problems;
use proa_api::katib::{ExperimentSpec, NameValue};
use proa_search::{Asked, Outcome, Proposal, Search};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Request {
    Start(Box<ExperimentSpec>, u64),
    Ask(u32),
    /// The loss of a trial that was asked for.
    Tell(u32, f64),
    /// A trial with given values, which still runs if it has no loss.
    Add(u32, Vec<NameValue>, Option<f64>),
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut current = None;
    let mut asked: HashMap<u32, Proposal> = HashMap::new();
    for line in stdin().lines() {
        let mut answer = Vec::new();
        match (serde_json::from_str(&line?)?, &mut current) {
            (Request::Start(spec, seed), _) => {
                let mut problems = Problems::new();
                current = Some(
                    Search::new(&spec, seed, &mut problems).ok_or_else(|| problems.to_string())?,
                );
            }
            (_, None) => return Err("no search has started".into()),
            (Request::Ask(index), Some(search)) => {
                let Asked::Try(proposal) = search.ask(index) else {
                    return Err("the search has nothing to try".into());
                };
                answer.clone_from(&proposal.assignments);
                asked.insert(index, proposal);
            }
            (Request::Tell(index, loss), Some(search)) => {
                let proposal = asked.remove(&index).ok_or("no such trial runs")?;
                search.tell(
                    index,
                    &proposal.assignments,
                    &proposal.labels,
                    Outcome::Scored(vec![loss]),
                );
            }
            (Request::Add(index, assignments, loss), Some(search)) => {
                let outcome = loss.map_or(Outcome::Running, |loss| Outcome::Scored(vec![loss]));
                search.tell(index, &assignments, &Default::default(), outcome);
            }
        }
        println!("{}", serde_json::to_string(&answer)?);
    }
    Ok(())
}
