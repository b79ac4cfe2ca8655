//! Takes turns by weight.
//!
//! In any run of turns as long as the weights' sum, each item has exactly its weight, and its turns
//! are spread evenly through the run.

#[derive(Default)]
pub struct Rotation {
    weights: Vec<u32>,
    credits: Vec<i64>,
}

impl Rotation {
    pub fn new(weights: Vec<u32>) -> Self {
        let credits = vec![0; weights.len()];
        Self { weights, credits }
    }

    pub fn weights(&self) -> &[u32] {
        &self.weights
    }

    /// The index of the item whose turn it is.
    pub fn turn(&mut self) -> Option<usize> {
        let mut total = 0;
        for (credit, &weight) in self.credits.iter_mut().zip(&self.weights) {
            *credit += i64::from(weight);
            total += i64::from(weight);
        }
        let credits = self.credits.iter_mut().enumerate();
        let (index, credit) = credits.max_by_key(|(_, credit)| **credit)?;
        *credit -= total;
        Some(index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_hundred_turns_are_exact_wherever_they_start() {
        for weights in [vec![100], vec![90, 10], vec![1, 99], vec![33, 33, 34]] {
            let mut rotation = Rotation::new(weights.clone());
            let turns: Vec<_> = (0..300).map(|_| rotation.turn().unwrap()).collect();
            for run in turns.windows(100) {
                let count = |item| run.iter().filter(|turn| **turn == item).count() as u32;
                assert_eq!((0..weights.len()).map(count).collect::<Vec<_>>(), weights);
            }
        }
    }

    #[test]
    fn a_tenth_is_one_in_every_ten() {
        let mut rotation = Rotation::new(vec![90, 10]);
        let turns: Vec<_> = (0..200).map(|_| rotation.turn().unwrap()).collect();
        assert!(turns.windows(10).all(|run| run.iter().sum::<usize>() == 1));
    }
}
