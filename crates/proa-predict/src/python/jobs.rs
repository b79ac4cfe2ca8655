//! Merges waiting requests into one call, and shares out its answer.
//!
//! Invariants:
//! - Requests are merged only if they ask the same of the same columns.
//! - A caller gets its own rows or its own error: a merged call that fails is made again, singly.

use std::collections::VecDeque;
use std::mem::discriminant;
use std::sync::mpsc::SyncSender;
use std::time::Instant;

use super::message::Message;
use super::worker::Worker;
use crate::{Data, Error, Fault, Tensor};

pub struct Job {
    pub message: Message,
    /// The rows that the answer must have. Without them a job is not merged.
    pub rows: Option<usize>,
    pub arrived: Instant,
    pub reply: SyncSender<Result<Message, Error>>,
}

/// The places of the first job and of its like, and how many rows wait, which may be more.
pub fn mergeable(queue: &VecDeque<Job>, max_rows: usize) -> (Vec<usize>, usize) {
    let (mut places, mut rows) = (vec![0], 0);
    let Some(first) = queue.front() else {
        return (Vec::new(), 0);
    };
    for (at, job) in queue.iter().enumerate() {
        let Some(more) = job
            .rows
            .filter(|_| first.rows.is_some() && is_like(first, job))
        else {
            continue;
        };
        rows += more;
        if rows > max_rows {
            break;
        }
        places.extend((at > 0).then_some(at));
    }
    (places, rows)
}

fn is_like(one: &Job, other: &Job) -> bool {
    let (one, other) = (&one.message, &other.message);
    let is_same = |(one, other): (&Tensor, &Tensor)| {
        one.name == other.name
            && one.datatype == other.datatype
            && discriminant(&one.data) == discriminant(&other.data)
            && !one.shape.is_empty()
            && one.shape.get(1..) == other.shape.get(1..)
    };
    one.head == other.head
        && one.tensors.len() == other.tensors.len()
        && one.tensors.iter().zip(&other.tensors).all(is_same)
}

pub fn answer(worker: &mut Worker, jobs: &[Job]) -> Vec<Result<Message, Error>> {
    if jobs.len() > 1 {
        let rows = jobs.iter().map(|job| job.rows).sum();
        match checked(worker.call(&merged(jobs)), rows) {
            Ok(whole) => return split(&whole, jobs),
            Err(error) if error.fault() == Fault::Unavailable => {
                return vec![Err(error); jobs.len()];
            }
            Err(_) => {}
        }
    }
    jobs.iter()
        .map(|job| checked(worker.call(&job.message), job.rows))
        .collect()
}

fn checked(answer: Result<Message, Error>, rows: Option<usize>) -> Result<Message, Error> {
    let answer = answer?;
    let Some(rows) = rows else {
        return Ok(answer);
    };
    match answer.tensors.iter().find(|tensor| tensor.rows() != rows) {
        Some(odd) => {
            let message = format!(
                "the model's `{}` gave {} rows for {rows}",
                odd.name,
                odd.rows()
            );
            Err(Error::new(Fault::Failure, message))
        }
        None => Ok(answer),
    }
}

fn merged(jobs: &[Job]) -> Message {
    let mut whole = jobs[0].message.clone();
    for job in &jobs[1..] {
        for (whole, part) in whole.tensors.iter_mut().zip(&job.message.tensors) {
            whole.shape[0] += part.rows();
            match (&mut whole.data, &part.data) {
                (Data::Bool(whole), Data::Bool(part)) => whole.extend(part),
                (Data::Int(whole), Data::Int(part)) => whole.extend(part),
                (Data::F32(whole), Data::F32(part)) => whole.extend(part),
                (Data::F64(whole), Data::F64(part)) => whole.extend(part),
                (Data::Text(whole), Data::Text(part)) => whole.extend_from_slice(part),
                (Data::Bytes(whole), Data::Bytes(part)) => whole.extend_from_slice(part),
                _ => unreachable!("only like jobs are merged"),
            }
        }
    }
    whole
}

fn split(whole: &Message, jobs: &[Job]) -> Vec<Result<Message, Error>> {
    let mut end = 0;
    let share = |job: &Job| {
        let (start, rows) = (end, job.rows.unwrap_or_default());
        end += rows;
        let part = |tensor: &Tensor| Tensor {
            name: tensor.name.clone(),
            datatype: tensor.datatype,
            shape: [&[rows], tensor.shape.get(1..).unwrap_or_default()].concat(),
            data: tensor
                .data
                .pick(start * tensor.width()..end * tensor.width()),
        };
        Ok(Message {
            tensors: whole.tensors.iter().map(part).collect(),
            ..Message::default()
        })
    };
    jobs.iter().map(share).collect()
}
