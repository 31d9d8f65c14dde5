"""The names that the vendor's consumers know for a BMC's device types."""

# Consecutive types, by the first of each run.
_RUNS = {
    0x00: "CPU,Memory,Disk,PSU,Fan,Disk BP,RAID Card,UNKNOWN,PCIe Card,AMC,HBA,Mezz Card,UNKNOWN,NIC,"
    "Memory Board,PCIe Riser",
    0x10: "Mainboard,LCD,Chassis,NCM,Switch Module,Storage Board,Chassis BP,HMM/CMC,Fan BP,PSU BP,BMC,"
    "MMC/MM,Twin Node Backplane,Base Plane,Fabric Plane,Switch Mezz",
    0x20: "LED,SD Card,Security Module,I/O Board,CPU Board,RMC,PCIe Adapter,PCH,Cable,Port,LSW,PHY,System,"
    "M.2 Transfer Card,LED Board,LPM",
    0x30: "PIC Card,Button,Expander,CPI,ACM,CIM,PFM,KPAR,JC,SCM,Minisas HD channel,SATA DOM channel,"
    "GE channel,XGE channel,PCIe Switch,Interface Device",
    0x40: "xPU Board,Disk BaseBoard,VGA Intf Card,Pass-Through Card,Logical Driver,PCIe Retimer,"
    "PCIe Repeater,SAS,Memory Channel,BMA,LOM,Signal Adapter Board,Horizontal Connection Board,Node,"
    "Asset Locate Board,Unit",
    0x50: "RMM,Rack,BBU,OCP Card,Leakage Detection Card,MESH Card,NPU,CIC Card,Expansion Module,Fan Module,"
    "AR Card,Converge Board,SoC Board,ExpBoard",
    0xC0: "BCU,EXU,SEU,IEU,CLU",
}
_NAMES = {first + step: name for first, run in _RUNS.items() for step, name in enumerate(run.split(","))}


def device_type_name(device_type: int) -> str:
    return _NAMES.get(device_type, "UNKNOWN")
