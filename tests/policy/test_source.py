import asyncio
import contextlib
import shutil

from npud.core.policy import Level
from npud.policy import PolicySource, default_policy


@contextlib.asynccontextmanager
async def following(*paths):
    news = asyncio.Queue()
    source = PolicySource(paths, news.put_nowait, news.put_nowait)
    source.load()
    task = asyncio.create_task(source.run())
    await asyncio.sleep(0)
    try:
        # Less than the time after which the files are read again unprompted.
        yield source, lambda: asyncio.wait_for(news.get(), 20)
    finally:
        task.cancel()
    assert news.empty()


async def test_an_editors_rename_and_a_bad_edit(tmp_path):
    file = tmp_path / "policy.yaml"
    file.write_text("heal_time: 1")
    async with following(file) as (source, news):
        file.rename(tmp_path / "policy.yaml~")
        file.write_text("heal_time: 2")
        assert (await news()).heal_s == 2
        file.write_text("heal_time: soon")
        assert "line 1: heal_time" in await news()
        source.set_vendor_texts({"faultCode.json": '{"RestartNPUCodes": ["A1"]}', "PollInterval": "30"})
        policy = await news()
        assert (policy.heal_s, policy.levels) == (2, {0xA1: Level.RESTART})
        file.unlink()
        assert "cannot read" in await news()
        file.write_text("heal_time: 3")
        assert (await news()).heal_s == 3


async def test_a_configmap_volume(tmp_path):
    def publish(version):
        (tmp_path / f"..{version}").mkdir()
        (tmp_path / f"..{version}/policy.yaml").write_text(f"heal_time: {version}")
        (tmp_path / "..new").symlink_to(f"..{version}")
        (tmp_path / "..new").rename(tmp_path / "..data")
        shutil.rmtree(tmp_path / f"..{version - 1}", ignore_errors=True)

    publish(1)
    (tmp_path / "policy.yaml").symlink_to("..data/policy.yaml")
    async with following(tmp_path) as (_, news):
        for version in (2, 3):
            publish(version)
            assert (await news()).heal_s == version


async def test_a_directory_that_comes_and_goes(tmp_path):
    directory = tmp_path / "etc/policy"
    async with following(directory) as (_, news):
        directory.mkdir(parents=True)
        (directory / "a.yaml").write_text("heal_time: 4")
        assert (await news()).heal_s == 4
        shutil.rmtree(directory)
        assert await news() == default_policy()


async def test_the_vendors_configmap_keeps_its_last_good_state_until_it_goes():
    async with following() as (source, news):
        source.set_vendor_texts({"faultCode.json": '{"RestartNPUCodes": ["A1"]}'})
        assert (await news()).levels == {0xA1: Level.RESTART}
        for _ in range(2):
            source.set_vendor_texts({"faultCode.json": '{"RestartNPUCodes": ['})
        assert "mindx-dl-fault-config/faultCode.json" in await news()
        source.set_vendor_texts({})
        assert await news() == default_policy()
