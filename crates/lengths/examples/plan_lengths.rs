//! What `batchfit plan --base-batch 8 --json` does with the lengths on stdin.

use batchfit_lengths::LengthsReader;
use batchfit_plan::{Limit, Planner};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let lengths = LengthsReader::new().read(std::io::stdin())?.lengths;
    let epoch = Planner::new(Limit::base_batch(8)).plan(&lengths)?.epoch(0);
    println!("{}", epoch.to_json(&epoch.batches().collect::<Vec<_>>()));
    Ok(())
}
