"""The drafters that ship under a name."""

import search
from tests.support import run_search


def launch(space, folder, *overrides):
    sizes = ["search.examples=6", "search.confirm=0", "workers.ray=false"]
    run_search("launch", space, *(f"--set={o}" for o in (*sizes, *overrides)), "--out", folder)
    return search.load_run(folder)


def test_the_longer_training_is_accepted_for_longer(tmp_path):
    both = "samplers.dflash.drafter=[builtin, builtin_long]"
    run = launch("dflash", tmp_path, both, "samplers.dflash.block_size=8")
    lengths = run.trials().set_index("drafter")["acceptance_length"]
    assert lengths["builtin_long"] > 1.4 * lengths["builtin"]
    assert run.decodes().groupby("example")["output"].nunique().eq(1).all()


def test_builtin_is_the_hometowns_models_own_drafter_and_drafts_its_facts(tmp_path):
    run = launch("dflash_hometowns", tmp_path, "samplers.dflash.block_size=8")
    (trial,) = run.trials().query("sampler == 'dflash'").itertuples()
    assert (trial.drafter, trial.accuracy) == ("builtin_hometowns", 1)
    # Every third token is a town, so a drafter that knows none yields at most 3 in a pass.
    assert trial.acceptance_length > 1.2 * 3
